// Signing in, calls to the server, and which view is shown.

import { notice, put } from "./dom.js";
import { editor } from "./editor.js";
import { nodes, queries, tables } from "./views.js";

const REFRESH_MS = 2000;
const [form, refusal, frame, main] = ["#login", "#refusal", "#console", "main"].map((it) => document.querySelector(it));
let visit = new AbortController();
let workspace = null;

async function call(route, body = {}, signal = null) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${sessionStorage.token ?? ""}` };
  const response = await fetch(route, { method: "POST", headers, body: JSON.stringify(body), signal });
  const reply = await response.json();
  if (response.status === 401) leave(reply.Message);
  if (!response.ok) throw new Error(reply.Message);
  return reply;
}

/** The rows of one statement, as objects. */
async function records(sql, signal) {
  const [{ error, columns, rows }] = (await call("sql", { sql }, signal)).results;
  if (error) throw new Error(error);
  return rows.map((row) => Object.fromEntries(columns.map((name, at) => [name, row[at]])));
}

function leave(why) {
  sessionStorage.clear();
  workspace?.stop();
  workspace = null;
  refusal.textContent = why ?? "";
  refusal.hidden = !why;
  show();
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  form.hidden = Boolean(sessionStorage.token);
  frame.hidden = !form.hidden;
  put(main);
  if (frame.hidden) return form.elements.password.focus();

  const views = new Map(Object.entries({ "#tables": tables, "#nodes": nodes, "#queries": queries }));
  const view = views.get(location.hash);
  document.querySelector("#user").textContent = sessionStorage.user;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === (view ? location.hash : "#sql") ? "page" : null;
  }
  if (!view) {
    workspace ??= editor(call);
    put(main, workspace.element);
    return workspace.enter();
  }
  const server = { tables: () => call("tables", {}, signal), records: (sql) => records(sql, signal) };
  const draw = view(server);
  while (!signal.aborted) {
    // Redrawing would drop the text that is being selected.
    if (!document.hidden && (getSelection().isCollapsed || !main.firstChild)) {
      const drawn = await draw().catch((error) => notice("bad", error.message));
      if (!signal.aborted && drawn !== main.firstChild) put(main, drawn);
      if (view === tables) return;
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const login = Object.fromEntries(new FormData(form));
  form.elements.password.value = "";
  try {
    Object.assign(sessionStorage, await call("login", login));
    show();
  } catch (error) {
    leave(error.message);
  }
});
document.querySelector("#logout").addEventListener("click", () => {
  call("logout").catch(() => {}).finally(() => leave());
});
addEventListener("hashchange", show);
show();
