// Chats in the browser's local storage. Each has a key of its own, so that two tabs do not overwrite each other's.
// Version 1 is {version, id, updated, model, system, messages: [{role, content, images?, reasoning?, facts?}]}, with
// `updated` in Unix milliseconds, and `images` as the ids of images.js. An entry of another version is neither shown
// nor changed.

const PREFIX = "kerf.chat.";
const VERSION = 1;

export function newChat() {
  const id = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  return { version: VERSION, id, messages: [] };
}

// A browser may forbid the storage, and then nothing is saved.
export function loadChat(id) {
  try {
    const chat = JSON.parse(localStorage.getItem(PREFIX + id));
    const isWhole = chat.messages.length > 0 && chat.messages.every(({ content }) => typeof content === "string");
    return chat.version === VERSION && chat.id === id && isWhole ? chat : null;
  } catch {
    return null;
  }
}

// The latest first.
export function listChats() {
  try {
    const ids = Object.keys(localStorage).flatMap((key) => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : []));
    return ids.flatMap((id) => loadChat(id) ?? []).sort((a, b) => b.updated - a.updated);
  } catch {
    return [];
  }
}

// It throws if the storage is full or forbidden.
export function saveChat(chat) {
  chat.updated = Date.now();
  localStorage.setItem(PREFIX + chat.id, JSON.stringify(chat));
}

export function deleteChat(id) {
  localStorage.removeItem(PREFIX + id);
}
