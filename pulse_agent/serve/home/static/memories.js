// Reviewing, searching, adding, editing and deleting memories.

import { api } from "./api.js";
import { el, empty, heading, link, muted, row, tag, toast, when } from "./dom.js";

const TYPES = ["decision", "learning", "outcome", "milestone", "blocker", "preference", "correction", "open_question"];
const TONES = { decision: "blue", outcome: "green", milestone: "green", blocker: "red", correction: "amber", open_question: "amber" };

export async function reviewView(page) {
  const list = el("div", { class: "cards" });
  const fetchAll = () => api("GET", "suggestions");
  await fill(page, list, fetchAll, () => empty("Nothing is waiting", "Suggestions from agents, proved fixes and finished loops appear here."));
  return [heading("Review", "Agents suggest. Nothing is recalled until you confirm it."), list];
}

export async function memoriesView(page) {
  const list = el("div", { class: "cards" });
  const search = el("input", { type: "search", placeholder: "Search, in your own words", "aria-label": "Search memories" });
  const fetchAll = () => api("GET", `memories?query=${encodeURIComponent(search.value)}`);
  const ifNone = () =>
    search.value.trim()
      ? empty("Nothing bears on that", "Pulse stays silent on a weak match.")
      : empty("No memories yet", "Add one here, or say “remember that …” in a chat.");
  const refresh = () => fill(page, list, fetchAll, ifNone).catch((error) => toast(error.message));
  let typing;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(refresh, 200);
  });
  const add = () => {
    const form = editor(page, { type: "learning" }, () => form.remove(), refresh);
    list.prepend(form);
    form.elements.summary.focus();
  };
  await fill(page, list, fetchAll, ifNone);
  const about = "What Pulse offers when a prompt bears on it. Newest first; search to reach older ones.";
  return [heading("Memories", about, button("Add memory", add, "primary")), search, list];
}

async function fill(page, list, fetchAll, ifNone) {
  const mine = (list.turn = Symbol());
  const [memories] = await Promise.all([fetchAll(), page.recount()]);
  const refresh = () => fill(page, list, fetchAll, ifNone);
  const cards = memories.map((memory) => card(page, memory, refresh));
  if (mine === list.turn) list.replaceChildren(...(cards.length ? cards : [ifNone()]));
}

function button(label, click, tone) {
  return el("button", { type: "button", class: tone, click }, label);
}

function card(page, memory, refresh) {
  const hasOwnTitle = !memory.summary.startsWith(memory.title.replace(/…$/, ""));
  const article = el(
    "article",
    { class: "card" },
    row(tag(memory.type, TONES[memory.type]), memory.scope !== "project" && tag(memory.scope, "outline"), muted(facts(memory))),
    el("h2", {}, hasOwnTitle ? memory.title : memory.summary),
    hasOwnTitle && el("p", {}, memory.summary),
    memory.detail && el("p", { class: "muted detail" }, memory.detail),
    memory.marks.map((mark) => el("p", { class: "muted" }, `Felt ${mark.name} (${mark.source}, weight ${mark.weight}): ${mark.cause || "cause unknown"}`)),
  );
  const edit = () => {
    const shown = { ...memory, title: hasOwnTitle ? memory.title : "" };
    const form = editor(page, shown, () => form.replaceWith(article), refresh);
    article.replaceWith(form);
    form.elements.summary.focus();
  };
  const sources = [memory.runs.map((id) => link("runs", id, `Run ${id}`)), memory.changes.map((id) => link("changes", id, `Change ${id}`))];
  article.append(el("footer", {}, row(sources), row(actions(page, memory, edit, refresh))));
  return article;
}

function facts(memory) {
  const origin = memory.status === "confirmed" ? "" : ` · from ${memory.origin} · ${Math.round(memory.confidence * 100)}% confident`;
  return when(memory.date) + origin;
}

function actions(page, memory, edit, refresh) {
  const act = (method, action, done) => async (event) => {
    // The second half of a double click lands on whatever has moved under the pointer.
    if (event.detail > 1) return;
    event.target.disabled = true;
    try {
      await api(method, `memories/${memory.id}${action}`);
      toast(done);
      await refresh();
    } catch (error) {
      toast(error.message);
      event.target.disabled = false;
    }
  };
  if (memory.status === "suggested") {
    const confirm = button(memory.shared ? "Confirm and share" : "Confirm", act("POST", "/confirm", "Confirmed."), "primary");
    return [button("Dismiss", act("POST", "/dismiss", "Dismissed.")), button("Edit", edit), confirm];
  }
  const really = button(memory.shared ? "Delete for the whole team" : "Delete for good", act("DELETE", "", "Deleted."), "danger");
  const remove = button("Delete", () => remove.replaceWith(really), "quiet");
  const sharing = memory.shared
    ? button("Unshare", act("POST", "/unshare", "Taken out of the repository."), "quiet")
    : button("Share", act("POST", "/share", "Written to .pulse-memory. Commit it to share it."), "quiet");
  return [page.sharing && memory.scope !== "personal" && sharing, button("Edit", edit, "quiet"), remove];
}

function editor(page, memory, close, refresh) {
  const field = (label, control) => el("label", {}, el("span", {}, label), control);
  const choice = (name, values, chosen) =>
    el("select", { name }, values.map((value) => el("option", { value, selected: value === chosen }, value.replace("_", " "))));
  const problem = el("p", { class: "problem", role: "alert" });
  const submit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    if (values.cause === memory.marks?.[0]?.cause) delete values.cause;
    event.submitter.disabled = true;
    try {
      await (memory.id ? api("PATCH", `memories/${memory.id}`, values) : api("POST", "memories", values));
      await refresh();
    } catch (error) {
      problem.textContent = error.message;
      event.submitter.disabled = false;
    }
  };
  return el(
    "form",
    { class: "card", submit },
    field("Summary", el("textarea", { name: "summary", rows: 2, required: true }, memory.summary)),
    row(
      field("Title", el("input", { name: "title", value: memory.title, placeholder: "By default, the first sentence" })),
      field("Type", choice("type", TYPES, memory.type)),
      !memory.id && field("Scope", choice("scope", ["project", "personal", ...(page.sharing ? ["team"] : [])])),
    ),
    field("Detail", el("textarea", { name: "detail", rows: 3 }, memory.detail)),
    memory.marks?.length > 0 && field("Cause of the feeling", el("input", { name: "cause", value: memory.marks[0].cause })),
    el("footer", {}, problem, row(button("Cancel", close), el("button", { class: "primary" }, "Save"))),
  );
}
