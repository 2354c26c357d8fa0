// What was changed in the project, and what was approved or denied.

import { api } from "./api.js";
import { diff, el, empty, heading, link, muted, row, table, tag, when } from "./dom.js";

const status = (change) => tag(change.status, change.status === "applied" ? "green" : "outline");

export async function changesView() {
  const changes = await api("GET", "changes");
  const files = (paths) => paths.slice(0, 3).join(", ") + (paths.length > 3 ? ` and ${paths.length - 3} more` : "");
  const cells = (change) => [
    muted(String(change.id)),
    [link("changes", change.id, change.title), el("code", { class: "muted under" }, files(change.paths))],
    status(change),
    muted(when(change.time)),
  ];
  return [
    heading("Changes", "Every edit and command that changed a file."),
    changes.length ? table(["#", "Change", "Status", "When"], changes.map(cells)) : empty("No changes yet", "Fixes, patches and commands appear here."),
  ];
}

export async function changeView(page, id) {
  const change = await api("GET", `changes/${id}`);
  const reversal = change.status === "applied" ? [`pulse undo ${change.id}`, " takes it back."] : [`pulse redo ${change.id}`, " brings it back."];
  return [
    heading(change.title, [el("code", {}, reversal[0]), reversal[1]]),
    row(status(change), muted(when(change.time))),
    change.limits.map((limit) => el("p", { class: "problem" }, `Cannot be undone: ${limit}`)),
    change.diff && el("div", { class: "card flush" }, diff(change.diff)),
    change.cut && el("p", { class: "muted" }, "The rest of this diff is too long to show."),
  ];
}

export async function decisionsView() {
  const entries = await api("GET", "decisions");
  return [
    heading("Decisions", "Who approved or denied each action that needed an answer, and why."),
    entries.length ? el("div", { class: "cards" }, entries.map(decision)) : empty("No decisions yet", "They appear when an action needs approval."),
  ];
}

function decision({ time, request, decision: answer }) {
  return el(
    "article",
    { class: "card" },
    row(answer.approved ? tag("approved", "green") : tag("denied", "red"), muted(`by ${answer.by} · ${when(time)}`)),
    el("h2", {}, request.action === "command" ? el("code", {}, request.subject) : request.subject),
    el("p", {}, answer.reason),
    (request.reasons ?? []).map((reason) => row(tag(reason.kind, "outline"), muted(reason.detail))),
    request.task && el("p", { class: "muted detail" }, `Task: ${request.task}`),
    request.diff && el("details", {}, el("summary", {}, "Diff"), diff(request.diff)),
  );
}
