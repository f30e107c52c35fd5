// The chat page: the open chat, its list of others, and the model picker.
import { call, chunks } from "./client.js";
import { dataUrl, keepImages, preview, takeImage } from "./images.js";
import { deleteChat, listChats, loadChat, newChat, saveChat } from "./saved.js";
import { MarkdownView, button, copyButton, element } from "./text.js";

const byId = (id) => document.getElementById(id);
const settings = byId("settings").elements;
const NUMBERS = ["temperature", "top_p", "top_k", "max_tokens", "seed"];
const TITLE_LENGTH = 80;
const isNarrow = () => matchMedia("(max-width: 900px)").matches;

let chat = newChat();
let models = [];
const canChat = new Map(); // by a model's name
let attached = []; // the ids of the next message's images
let running = null; // the AbortController of the reply that is being made

function showPanel(toggle, shown) {
  byId(byId(toggle).getAttribute("aria-controls")).hidden = !shown;
  byId(toggle).ariaExpanded = shown;
}

function report(error) {
  byId("error").textContent = error?.message ?? "";
  if (error?.status === 401) showPanel("toggle", true);
}

// Makes a change, and stays at the end of the log unless the reader has scrolled up.
function following(change) {
  const scroller = byId("scroller");
  const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

function actions(...children) {
  const row = element("div", "actions");
  row.append(...children);
  return row;
}

function submitOnEnter(field, form) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
}

function edit(node, index) {
  const form = element("form", "editor");
  const field = Object.assign(element("textarea"), { value: chat.messages[index].content, ariaLabel: "Message" });
  const later = chat.messages.length > index + 2 ? "This replaces the turns after it." : "";
  const cancel = button("cancel", "Cancel", () => form.replaceWith(node));
  form.append(field, actions(element("span", "", later), cancel, element("button", "", "Send")));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const { images } = chat.messages[index];
    if ((field.value.trim() || images) && canAsk()) ask(index, field.value, images);
  });
  submitOnEnter(field, form);
  node.replaceWith(form);
  field.focus();
}

function questionNode({ content, images = [] }, index) {
  const node = element("div", "question");
  const previews = element("div", "images");
  previews.append(...images.map((id) => preview(chat, id)));
  node.append(previews, element("div", "user", content), actions(copyButton(() => content), button("edit", "Edit", () => edit(node, index))));
  return node;
}

class ReplyView {
  thoughts = element("details", "reasoning");
  text = new MarkdownView(following);
  speed = element("span", "speed");
  node = element("div", "assistant");

  constructor(message, index) {
    this.message = message;
    const askAgain = ({ content, images }) => ask(index - 1, content, images);
    const again = button("regenerate", "Regenerate", () => canAsk() && askAgain(chat.messages[index - 1]));
    this.thoughts.append(element("summary", "", "Reasoning"), element("div"));
    this.node.append(this.thoughts, this.text.node, actions(copyButton(() => message.content), again, this.speed));
    this.draw();
  }

  draw() {
    const { content, reasoning = "", facts = "" } = this.message;
    following(() => {
      this.thoughts.hidden = !reasoning;
      this.thoughts.lastChild.textContent = reasoning;
      this.speed.textContent = facts;
    });
    this.text.show(content);
  }
}

// A reply as it arrives.
class Reply {
  message = { role: "assistant", content: "", reasoning: "" };
  tokens = 0;
  started = performance.now();

  add(chunk) {
    const { delta, token_ids: ids = [], finish_reason: finish } = chunk.choices[0];
    this.message.content += delta.content ?? "";
    this.message.reasoning += delta.reasoning_content ?? "";
    this.origin = [`seed ${chunk.seed}`, ...(models.length > 1 ? [chunk.model] : [])];
    this.tokens += ids.length;
    if (ids.length) this.last = performance.now();
    this.first ??= this.last;
    this.describe(finish === "length" && "cut off at the limit");
  }

  describe(ending) {
    const facts = [];
    if (this.tokens) facts.push(this.tokens === 1 ? "1 token" : `${this.tokens} tokens`);
    if (this.last > this.first) facts.push(`${((1000 * (this.tokens - 1)) / (this.last - this.first)).toFixed(1)} tok/s`);
    if (this.tokens) facts.push(`first in ${Math.round(this.first - this.started)} ms`, ...this.origin);
    this.message.facts = [...facts, ...(ending ? [ending] : [])].join(" · ");
  }
}

function drawLog() {
  const nodeOf = (message, i) => (message.role === "user" ? questionNode(message, i) : new ReplyView(message, i).node);
  byId("log").replaceChildren(...chat.messages.map(nodeOf));
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

const imagesOf = ({ messages }) => messages.flatMap(({ images = [] }) => images);

function remove(saved, title) {
  if (!confirm(`Delete the chat “${title}”?`)) return;
  deleteChat(saved.id);
  if (imagesOf(saved).length) keepImages(saved.id, []).catch(report);
  if (saved.id === chat.id) {
    chat.isDeleted = true;
    location.hash = "";
  }
  drawChats();
}

function drawChats() {
  const rows = listChats().map((saved) => {
    const title = saved.messages[0].content.trim().slice(0, TITLE_LENGTH) || "Image";
    const row = element("div", saved.id === chat.id ? "open" : "");
    const link = Object.assign(element("a", "", title), { href: `#${saved.id}` });
    row.append(link, Object.assign(button("delete", "×", () => remove(saved, title)), { ariaLabel: `Delete ${title}` }));
    return row;
  });
  byId("chats").replaceChildren(...rows);
}

function describeModel() {
  const model = models.find(({ id }) => id === byId("model").value);
  byId("about").textContent = model?.loaded ? `context of ${model.max_model_len.toLocaleString("en")}` : "";
  for (const name of ["temperature", "top_p", "top_k"]) settings[name].placeholder = model?.sampling?.[name] ?? "The model's own";
}

function pickModel(...wanted) {
  const name = wanted.find((name) => models.some(({ id }) => id === name));
  if (name) byId("model").value = name;
  describeModel();
}

function offerModels(offered) {
  const picked = byId("model").value;
  models = offered;
  byId("model").replaceChildren(...models.map(({ id }) => new Option(id, id)));
  pickModel(picked, chat.model, listChats()[0]?.model);
}

// Exactly the models that generate and have a chat template can take tools. Showing a model loads no weights.
async function checkModel(model) {
  const shown = await call("api/show", { model }).then((response) => response.json(), () => null);
  canChat.set(model, Boolean(shown?.capabilities.includes("tools")));
}

// Models that cannot chat leave the picker as they become known. If none can, a message to one says why.
async function listModels() {
  const all = (await (await call("v1/models")).json()).data;
  const offer = () => {
    const fit = all.filter(({ id }) => canChat.get(id) !== false);
    offerModels(fit.length ? fit : all);
  };
  offer();
  if (!all.length) throw new Error("This server has no models. Add one with “kerf pull”.");
  for (const { id } of all.length > 1 ? all : []) {
    if (canChat.has(id)) continue;
    await checkModel(id);
    if (!canChat.get(id)) offer();
  }
}

// The address names the open chat, so that reloading and going back work.
function openChat() {
  running?.abort();
  chat = loadChat(location.hash.slice(1)) ?? newChat();
  if (chat.messages.length) settings.system.value = chat.system ?? "";
  if (isNarrow()) showPanel("toggle-chats", false);
  pickModel(chat.model);
  report(null);
  drawLog();
  drawChats();
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
  byId("log").classList.toggle("running", Boolean(controller));
}

function canAsk() {
  if (running) return false;
  if (!byId("settings").checkValidity()) showPanel("toggle", true);
  return byId("settings").reportValidity();
}

async function turnOf(own, { role, content, images }) {
  if (!images) return { role, content };
  const parts = await Promise.all(images.map(async (id) => ({ type: "image_url", image_url: { url: await dataUrl(own, id) } })));
  return { role, content: [...parts, { type: "text", text: content }] };
}

async function requestBody(own, { model, system, messages }) {
  const turns = await Promise.all(messages.map((message) => turnOf(own, message)));
  const body = { model, messages: system ? [{ role: "system", content: system }, ...turns] : turns };
  for (const name of NUMBERS) if (settings[name].value !== "") body[name] = Number(settings[name].value);
  return { ...body, stream: true, return_token_ids: true };
}

async function keep(own, hadImages) {
  try {
    if (!own.isDeleted) saveChat(own);
    if (own === chat) history.replaceState(null, "", `#${own.id}`);
    if (!own.isDeleted && (hadImages || imagesOf(own).length)) await keepImages(own.id, imagesOf(own));
  } catch (error) {
    report(new Error(`This chat could not be saved: ${error.message}`));
  }
  drawChats();
}

// Asks `text` in place of the messages from `index` on. If no reply comes, the chat stays as it was, and this gives false.
async function ask(index, text, images) {
  const own = chat;
  const question = { role: "user", content: text, ...(images?.length && { images }) };
  const asked = { model: byId("model").value, system: settings.system.value, messages: [...own.messages.slice(0, index), question] };
  const reply = new Reply();
  const view = new ReplyView(reply.message, index + 1);
  const controller = new AbortController();
  byId("log").replaceChildren(...[...byId("log").children].slice(0, index), questionNode(question, index), view.node);
  view.node.classList.add("busy");
  view.node.scrollIntoView();
  report(null);
  setRunning(controller);
  try {
    for await (const chunk of chunks(await call("v1/chat/completions", await requestBody(own, asked), controller.signal))) {
      reply.add(chunk);
      view.draw();
    }
  } catch (error) {
    reply.describe(controller.signal.aborted ? "stopped" : "failed");
    if (!controller.signal.aborted) report(error);
  }
  view.draw();
  const isAnswered = reply.tokens > 0 || reply.message.content !== "";
  const hadImages = imagesOf(own).length > 0;
  if (isAnswered) await keep(Object.assign(own, asked, { messages: [...asked.messages, reply.message] }), hadImages);
  else if (own === chat) drawLog();
  view.node.classList.remove("busy");
  setRunning(null);
  if (isAnswered) listModels().catch(() => {});
  return isAnswered;
}

function setAttached(ids) {
  attached = ids;
  const nodeOf = (id) => {
    const node = element("div");
    const removal = button("detach", "×", () => setAttached(attached.filter((other) => other !== id)));
    node.append(preview(chat, id), Object.assign(removal, { ariaLabel: "Remove the image" }));
    return node;
  };
  following(() => byId("attached").replaceChildren(...ids.map(nodeOf)));
}

// A message waits for the files that are still being read.
let attaching = Promise.resolve();

function attach(files) {
  report(null);
  for (const file of files) attaching = attaching.then(() => takeImage(file)).then((id) => setAttached([...attached, id]), report);
  byId("prompt").focus();
}

byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
// Text that is copied from a document comes with a picture of itself.
addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
  event.preventDefault();
  attach([...files]);
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});

byId("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  await attaching;
  const prompt = byId("prompt");
  const [text, images] = [prompt.value, attached];
  if (!(text.trim() || images.length) || !canAsk()) return;
  prompt.value = "";
  setAttached([]);
  if (!(await ask(chat.messages.length, text, images))) {
    prompt.value ||= text;
    setAttached([...images, ...attached]);
  }
  prompt.focus();
});
submitOnEnter(byId("prompt"), byId("composer"));
byId("stop").addEventListener("click", () => running?.abort());
byId("clear").addEventListener("click", () => {
  if (location.hash) history.pushState(null, "", location.pathname);
  openChat();
  byId("prompt").focus();
});
for (const toggle of ["toggle", "toggle-chats"])
  byId(toggle).addEventListener("click", () => showPanel(toggle, byId(toggle).ariaExpanded !== "true"));
byId("model").addEventListener("change", describeModel);
settings.key.addEventListener("change", () => listModels().then(report, report).then(() => running || drawLog()));
addEventListener("hashchange", openChat);

// Another tab has saved or deleted a chat.
addEventListener("storage", () => {
  const saved = loadChat(chat.id);
  if (!running && saved && saved.updated !== chat.updated) openChat();
  drawChats();
});

showPanel("toggle-chats", !isNarrow());
openChat();
listModels().catch(report);
