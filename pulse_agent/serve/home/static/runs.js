// Watched runs: the list, and one run's findings and plots.

import { api } from "./api.js";
import { el, empty, heading, link, muted, row, table, tag, when } from "./dom.js";

const TONES = { running: "blue", finished: "green", failed: "red", lost: "amber", critical: "red", warning: "amber", info: "blue" };
const FOLLOW_MS = 3000;

function duration(seconds) {
  if (seconds == null) return "";
  return seconds < 90 ? `${seconds.toFixed(1)} s` : seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function follow(page, isLive) {
  const address = location.hash;
  clearTimeout(follow.timer);
  if (isLive) follow.timer = setTimeout(() => location.hash === address && page.redraw(), FOLLOW_MS);
}

export async function runsView(page) {
  const runs = await api("GET", "runs");
  follow(page, runs.some((run) => run.status === "running"));
  const cells = (run) => [
    [link("runs", run.run, run.name || run.run), el("code", { class: "muted under" }, run.command)],
    tag(run.status, TONES[run.status]),
    muted(when(run.started)),
    muted(duration(run.seconds)),
  ];
  return [
    heading("Runs", "Training that Pulse has watched in this project."),
    runs.length ? table(["Run", "Status", "Started", "Took"], runs.map(cells)) : empty("No runs yet", "Start one with `pulse run train.py`."),
  ];
}

export async function runView(page, id) {
  const report = await api("GET", `runs/${id}`);
  follow(page, report.status === "running");
  return [
    heading(report.name || report.run, el("code", {}, [report.command].flat().join(" "))),
    row(tag(report.status, TONES[report.status]), muted(report.facts.slice(report.status.length).replace(/^,? /, ""))),
    report.findings.length ? el("div", { class: "cards" }, report.findings.map(finding)) : el("p", { class: "muted" }, "No findings."),
    report.notes.map((note) => el("p", { class: "muted" }, note)),
    el("div", { class: "plots" }, report.plots.map(figure)),
  ];
}

function finding(found) {
  return el(
    "article",
    { class: "card" },
    row(tag(found.severity, TONES[found.severity]), el("code", {}, found.check), !found.active && tag("cleared", "outline")),
    el("h2", {}, found.message),
    found.causes.map((cause) => el("p", {}, el("code", {}, `${cause.path}:${cause.line}`), ` ${cause.message}`)),
    el("p", { class: "muted" }, found.advice),
  );
}

function figure(plot) {
  const source = `data:image/svg+xml,${encodeURIComponent(plot.svg.toWellFormed().replace(/[\0-\x1f]/g, " "))}`;
  return el("figure", { class: "card" }, el("img", { src: source, alt: `A plot of ${plot.about}`, width: 440, height: 220 }));
}
