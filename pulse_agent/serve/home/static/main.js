// Which view the address names, and drawing it.

import { changeView, changesView, decisionsView } from "./activity.js";
import { api, takeToken } from "./api.js";
import { el, empty } from "./dom.js";
import { memoriesView, reviewView } from "./memories.js";
import { runView, runsView } from "./runs.js";

const LISTS = { review: reviewView, memories: memoriesView, runs: runsView, changes: changesView, decisions: decisionsView };
const DETAILS = { runs: runView, changes: changeView };
let latest = 0;

async function overview() {
  const facts = await api("GET", "overview");
  document.title = `${facts.project} · Pulse`;
  Object.assign(document.getElementById("project"), { textContent: facts.project, title: facts.root });
  document.getElementById("waiting").textContent = facts.waiting || "";
  return facts;
}

async function content() {
  await takeToken();
  // A damaged memory store is no reason to hide the runs.
  const facts = await overview().catch(() => ({}));
  const [named, id] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(LISTS, named) ? named : facts.waiting ? "review" : "memories";
  if (name !== named) history.replaceState(null, "", `#${name}`);
  for (const item of document.querySelectorAll("nav a")) item.ariaCurrent = item.hash === `#${name}` ? "page" : null;
  const page = { sharing: facts.sharing, recount: overview, redraw: draw };
  return id && DETAILS[name] ? DETAILS[name](page, id) : LISTS[name](page);
}

async function draw() {
  const mine = ++latest;
  const parts = await content().catch((error) => empty("This could not be shown", error.message));
  if (mine === latest) document.querySelector("main").replaceWith(el("main", {}, parts));
}

addEventListener("hashchange", draw);
draw();
