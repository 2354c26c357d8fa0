// Building elements. A string only ever becomes a text node, so nothing that a user or an agent wrote is markup.

export function el(name, attributes = {}, ...children) {
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const tag = (text, tone = "") => el("span", { class: `tag ${tone}` }, text.replaceAll("_", " "));

export const row = (...children) => el("div", { class: "row" }, children);

export const muted = (...children) => el("span", { class: "muted" }, children);

export const heading = (title, about, ...beside) =>
  el("header", {}, el("div", {}, el("h1", {}, title), el("p", { class: "muted" }, about)), beside);

export const empty = (title, advice) => el("div", { class: "empty" }, el("b", {}, title), el("p", {}, advice));

export const link = (view, id, ...children) => el("a", { href: `#${view}/${encodeURIComponent(id)}` }, children);

export const when = (moment) => new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function table(names, rows) {
  const body = rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))));
  const head = el("tr", {}, names.map((name) => el("th", {}, name)));
  return el("div", { class: "card flush" }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

export function diff(text) {
  const tones = [[/^(\+\+\+|---) /, "file"], [/^@@/, "hunk"], [/^\+/, "added"], [/^-/, "removed"]];
  const line = (content) => el("span", { class: tones.find(([start]) => start.test(content))?.[1] }, content || " ");
  return el("pre", { class: "diff" }, text.replace(/\n$/, "").split("\n").map(line));
}

let toastTimer;

export function toast(message) {
  const box = document.getElementById("toast");
  box.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), 4000);
}
