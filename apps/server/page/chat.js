"use strict";

const byId = (id) => document.getElementById(id);
const settings = byId("settings").elements;
const numbers = ["temperature", "top_p", "top_k", "max_tokens", "seed"];
let messages = [];
let running = null;

// All text enters the page here, and never as markup.
function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((piece, i) => {
    if (i % 2 === 0) return piece;
    return piece[0] === "`" ? element("code", "", piece.slice(1, -1)) : element("strong", "", piece.slice(2, -2));
  });
}

function formatted(text) {
  return text.split(/\n?^```.*\n?/m).flatMap((piece, i) => (i % 2 ? element("pre", "", piece) : inline(piece)));
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (settings.key.value) headers.Authorization = `Bearer ${settings.key.value}`;
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) showSettings(true);
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply ended.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

function requestBody() {
  const system = settings.system.value ? [{ role: "system", content: settings.system.value }] : [];
  const body = { messages: [...system, ...messages], stream: true, return_token_ids: true };
  for (const name of numbers) if (settings[name].value !== "") body[name] = Number(settings[name].value);
  return JSON.stringify(body);
}

class Reply {
  content = "";
  reasoning = "";
  tokens = 0;
  started = performance.now();

  constructor() {
    this.thoughts = element("details", "reasoning");
    this.thoughts.append(element("summary", "", "Reasoning"), element("div"));
    this.text = element("div", "content");
    this.speed = element("div", "speed");
    this.node = element("div", "assistant busy");
    this.node.append(this.thoughts, this.text, this.speed);
    this.draw();
  }

  add(chunk) {
    const { delta, token_ids: ids = [], finish_reason: finish } = chunk.choices[0];
    this.seed = chunk.seed;
    this.content += delta.content ?? "";
    this.reasoning += delta.reasoning_content ?? "";
    this.tokens += ids.length;
    if (ids.length) this.last = performance.now();
    this.first ??= this.last;
    if (finish === "length") this.ending = "cut off at the limit";
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  facts() {
    const facts = [];
    if (this.tokens) facts.push(this.tokens === 1 ? "1 token" : `${this.tokens} tokens`);
    if (this.last > this.first) facts.push(`${((1000 * (this.tokens - 1)) / (this.last - this.first)).toFixed(1)} tok/s`);
    if (this.tokens) facts.push(`first in ${Math.round(this.first - this.started)} ms`, `seed ${this.seed}`);
    if (this.ending) facts.push(this.ending);
    return facts.join(" · ");
  }

  draw() {
    const scroller = byId("scroller");
    const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
    this.frame = null;
    this.thoughts.hidden = !this.reasoning;
    this.thoughts.lastChild.textContent = this.reasoning;
    this.text.replaceChildren(...formatted(this.content));
    this.speed.textContent = this.facts();
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function send(text) {
  const conversation = messages;
  const reply = new Reply();
  conversation.push({ role: "user", content: text });
  byId("log").append(element("div", "user", text), reply.node);
  reply.node.scrollIntoView();
  setRunning(new AbortController());
  try {
    const response = await call("v1/chat/completions", { method: "POST", body: requestBody(), signal: running.signal });
    for await (const chunk of chunks(response)) reply.add(chunk);
  } catch (error) {
    if (running.signal.aborted) reply.ending = "stopped";
    else reply.node.append(element("div", "error", error.message));
  }
  // Templates want the roles to alternate, so a turn that got no reply leaves the conversation.
  if (reply.content) conversation.push({ role: "assistant", content: reply.content });
  else conversation.pop();
  reply.draw();
  reply.node.classList.remove("busy");
  setRunning(null);
  byId("prompt").focus();
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("toggle").setAttribute("aria-expanded", shown);
}

async function describeModel() {
  try {
    const [model] = (await (await call("v1/models")).json()).data;
    byId("model").textContent = `${model.id} · context of ${model.max_model_len.toLocaleString("en")}`;
    for (const [name, value] of Object.entries(model.sampling)) settings[name]?.setAttribute("placeholder", value);
  } catch (error) {
    byId("model").textContent = error.message;
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("prompt").value;
  if (running || !text.trim()) return;
  if (!byId("settings").checkValidity()) {
    showSettings(true);
    byId("settings").reportValidity();
    return;
  }
  byId("prompt").value = "";
  send(text);
});
byId("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("clear").addEventListener("click", () => {
  running?.abort();
  messages = [];
  byId("log").replaceChildren();
});
byId("toggle").addEventListener("click", () => showSettings(byId("settings").hidden));
settings.key.addEventListener("change", describeModel);
describeModel();
