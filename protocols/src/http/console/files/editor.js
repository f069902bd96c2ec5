// The SQL view: tables at the side, the editor, and each statement's result.

import { chart } from "./chart.js";
import { duration, el, grid, muted, notice, plural, put, quote } from "./dom.js";

const KEYWORDS = `add all alter and as asc begin between by case commit create database delete desc describe distinct
  drop else end exists explain from group having in index insert interval into is join key left like limit not null on
  or order over partition properties rollback select set show table then union update use using values view when where
  with`.trim().split(/\s+/).join("|");
const TOKEN = new RegExp(
  String.raw`(--\s.*|#.*|/\*[^]*?(?:\*/|$))|('(?:\\[^]|[^'\\])*'?|"(?:\\[^]|[^"\\])*"?)|\b(\d+\.?\d*)\b|\b(${KEYWORDS})\b`,
  "gi",
);
const TOKEN_KINDS = ["comment", "string", "number", "keyword"];
const COLOURED_CHARS_MAX = 20000;

function coloured(text) {
  const pieces = [];
  let done = 0;
  for (const match of text.slice(0, COLOURED_CHARS_MAX).matchAll(TOKEN)) {
    const kind = TOKEN_KINDS[match.slice(1).findIndex(Boolean)];
    pieces.push(text.slice(done, match.index), el("span", { class: kind }, match[0]));
    done = match.index + match[0].length;
  }
  return [pieces, text.slice(done), "\n"];
}

function result(it) {
  if (it.error) return notice("bad", `Error ${it.code}: ${it.error}`);
  const warnings = it.warnings.map((text) => notice("warn", text));
  const time = duration(it.elapsed_ms);
  if (!it.columns.length) return [notice("good", `Done in ${time}, ${plural(it.affected_rows, "row")} affected`), warnings];
  const column = (name, at) => [name, (row) => row[at] ?? muted("NULL"), it.numeric[at] ? "figure" : "value"];
  const summary = `${plural(it.rows.length, "row")} in ${time}${it.truncated ? ", and the rest is not shown" : ""}`;
  const rows = el("section", { class: "card" }, el("h2", {}, "Result", muted(summary)), grid(it.columns.map(column), it.rows));
  return [warnings, el("div", { class: "result" }, rows, chart(it))];
}

export function editor(call) {
  let running = null;
  const [side, results] = [el("aside", { class: "card" }), el("div", { class: "stack", id: "results" })];
  const backdrop = el("pre", { "aria-hidden": "true" });
  const text = el("textarea", { "aria-label": "SQL", spellcheck: "false", placeholder: "SELECT ...", input: edited });
  const database = el("select", { "aria-label": "Database", change: () => (sessionStorage.database = database.value) });
  const start = el("button", { class: "primary", click: run }, "Run");
  const stop = el("button", { hidden: true, click: () => running?.abort() }, "Stop");
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  });
  text.value = sessionStorage.sql ?? "";

  function edited() {
    put(backdrop, coloured(text.value));
    sessionStorage.sql = text.value.slice(0, 100000);
  }

  async function run() {
    const sql = text.value.slice(text.selectionStart, text.selectionEnd).trim() || text.value;
    if (running || !sql.trim()) return;
    running = new AbortController();
    [start.disabled, stop.hidden] = [true, false];
    put(results, el("p", { class: "empty" }, "Running…"));
    try {
      const reply = await call("sql", { sql, database: database.value || null }, running.signal);
      const undone = reply.rolled_back && notice("warn", "The open transaction was rolled back: run it with its COMMIT.");
      put(results, reply.results.map(result), undone);
      sessionStorage.database = reply.database;
      if (reply.results.some((it) => !it.columns?.length)) list();
    } catch (error) {
      const stopped = "Stopped. A write that had begun to commit may have been stored.";
      put(results, error.name === "AbortError" ? notice("warn", stopped) : notice("bad", error.message));
    }
    running = null;
    [start.disabled, stop.hidden] = [false, true];
  }

  function entry(table) {
    const preview = () => {
      text.value = `SELECT * FROM ${quote(table.database)}.${quote(table.name)} LIMIT 100`;
      edited();
      run();
    };
    const columns = table.columns.map((it) => el("li", { title: it.comment }, el("span", {}, it.name), muted(it.type)));
    const link = el("button", { class: "link", click: preview }, "Show rows");
    return el("details", {}, el("summary", { title: table.comment }, table.name), el("ul", {}, columns), link);
  }

  async function list() {
    try {
      const [{ tables }, { results: [shown] }] = await Promise.all([call("tables"), call("sql", { sql: "SHOW DATABASES" })]);
      const names = (shown.rows ?? []).map(([name]) => name);
      put(database, names.map((name) => el("option", { value: name }, name)));
      database.value = [sessionStorage.database, "default", names[0]].find((name) => names.includes(name));
      const groups = [...new Set(tables.map((table) => table.database))];
      const group = (name) => [el("h3", {}, name), tables.filter((table) => table.database === name).map(entry)];
      put(side, el("h2", {}, "Tables"), groups.length ? groups.map(group) : el("p", { class: "empty" }, "None yet."));
    } catch (error) {
      put(side, notice("bad", error.message));
    }
  }

  edited();
  const tools = el("div", { class: "tools" }, start, stop, database, muted("Ctrl+Enter runs the selection, or all."));
  const pad = el("section", { class: "card" }, el("div", { class: "pad" }, el("div", {}, backdrop, text)), tools);
  return {
    element: el("div", { class: "workspace" }, side, el("div", { class: "stack" }, pad, results)),
    enter: () => (text.focus(), list()),
    stop: () => running?.abort(),
  };
}
