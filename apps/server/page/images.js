// Images in chats: taking them in, showing them and keeping them.
// They are too large for the local storage. Version 1 of the database "kerf.images" has one store, "images", with a Blob
// under each key [chat's id, image's id].
import { element } from "./text.js";

const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp"];
const LARGEST_FILE = 2 ** 20; // every turn sends all of a chat's images again
const LONGEST_SIDE = 2048;
const PREVIEW_SIDE = 480;

const blobs = new Map(); // by id, those taken in or read since the page loaded
let database = null;

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error ?? new Error("the browser's storage failed"));
  });

async function openStore(mode) {
  database ??= settled(Object.assign(indexedDB.open("kerf.images", 1), { onupgradeneeded: ({ target }) => target.result.createObjectStore("images") }));
  return (await database).transaction("images", mode).objectStore("images");
}

// The browser turns it upright and into sRGB. What is transparent becomes white, as it does on the server.
async function draw(canvas, blob, longestSide) {
  const bitmap = await createImageBitmap(blob);
  const scale = Math.min(1, longestSide / Math.max(bitmap.width, bitmap.height));
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
}

// Gives the new image's id. A large file, or one of a format that only the browser reads, becomes a JPEG.
export async function takeImage(file) {
  const canvas = element("canvas");
  await draw(canvas, file, LONGEST_SIDE).catch(() => {
    throw new Error(`“${file.name}” is not an image that this browser can read. Use a PNG, JPEG or WebP.`);
  });
  const isFit = SENT_AS_THEY_ARE.includes(file.type) && file.size <= LARGEST_FILE;
  const blob = isFit ? new Blob([await file.arrayBuffer()], { type: file.type }) : await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  const id = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  blobs.set(id, blob);
  return id;
}

async function blobOf(chat, id) {
  const blob = blobs.get(id) ?? (await settled((await openStore("readonly")).get([chat.id, id])));
  if (!blob) throw new Error("An image of this chat is no longer in the browser's storage.");
  blobs.set(id, blob);
  return blob;
}

export async function dataUrl(chat, id) {
  const reader = new FileReader();
  reader.readAsDataURL(await blobOf(chat, id));
  return new Promise((resolve, reject) => Object.assign(reader, { onload: () => resolve(reader.result), onerror: () => reject(reader.error) }));
}

export function preview(chat, id) {
  const canvas = Object.assign(element("canvas"), { role: "img", ariaLabel: "Attached image", ariaBusy: "true" });
  blobOf(chat, id)
    .then((blob) => draw(canvas, blob, PREVIEW_SIDE))
    .then(() => canvas.removeAttribute("aria-busy"), (error) => canvas.replaceWith(element("span", "", error.message)));
  return canvas;
}

// Leaves the chat with exactly these images in the database.
export async function keepImages(chatId, ids) {
  const store = await openStore("readwrite");
  const kept = (await settled(store.getAllKeys(IDBKeyRange.bound([chatId], [chatId, []])))).map(([, id]) => id);
  for (const id of kept) if (!ids.includes(id)) store.delete([chatId, id]);
  for (const id of ids) if (!kept.includes(id) && blobs.has(id)) store.put(blobs.get(id), [chatId, id]);
  await settled(store.transaction);
}
