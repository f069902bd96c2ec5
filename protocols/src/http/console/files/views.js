// Tables, nodes and queries. Each view gives a function that draws it afresh.

import { badge, bar, card, count, duration, el, grid, muted, notice, plural, put, quote, size } from "./dom.js";

const SESSIONS = `SELECT id, \`user\`, db, command, \`time\`, state, info, query_id, frontend
  FROM information_schema.processlist WHERE id <> connection_id() ORDER BY info IS NULL, \`time\` DESC`;
const SLOW = `SELECT query_id, \`user\`, db, start_time, duration_ms, statement, error_code, error_message
  FROM information_schema.slow_queries ORDER BY start_time DESC LIMIT 25`;
const READINESS = "SELECT table_schema, table_name, score, problems FROM information_schema.table_readiness";
const TIERS = ["hot", "warm", "cold"];

const stack = (...children) => el("div", { class: "stack" }, children);
const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const tile = (name, value) => el("div", { class: "card tile" }, muted(name), el("strong", {}, value));
const tiles = (named) => el("div", { class: "tiles" }, Object.entries(named).map(([name, value]) => tile(name, value)));
const gauge = (parts, ...text) => el("span", { class: "gauge" }, bar(parts), text);
const failed = (error) => notice("bad", error.message);

function tiers({ tier_bytes: bytes }) {
  const used = TIERS.filter((tier) => bytes?.[tier]);
  const shares = used.map((tier) => [tier, bytes[tier] / total(Object.values(bytes))]);
  return used.length ? gauge(shares, used.map((tier) => badge(tier, `${tier} ${size(bytes[tier])}`))) : muted("–");
}

function indexHealth({ vector_indexes: indexes, approximate_rows: rows }) {
  const one = (index) => {
    const share = rows ? index.indexed_rows / rows : 1;
    return gauge([[share < 0.9 ? "warn" : "good", share]], `${percent(share)} of rows`, muted(index.column));
  };
  return indexes?.map(one) ?? muted("–");
}

function score({ score, problems }) {
  const tone = score >= 0.95 ? "good" : score >= 0.7 ? "warn" : "bad";
  return el("span", { title: problems }, badge(tone, score.toFixed(2)));
}

async function details(server, table, readiness) {
  const name = `${quote(table.database)}.${quote(table.name)}`;
  const keys = table.unique_key ?? table.sort_key ?? [];
  const notes = (it) => [
    keys.includes(it.name) && badge("", table.unique_key ? "unique key" : "sort key"),
    table.most_filtered?.includes(it.name) && badge("", "often filtered"),
    it.comment,
  ];
  const type = (it) => it.type + (it.not_null ? " not null" : "");
  const columns = grid([["Name", (it) => it.name], ["Type", type, "value"], ["Notes", notes]], table.columns);
  const top = [readiness?.problems ? notice("warn", readiness.problems) : null, card(`Columns of ${table.name}`, columns)];
  if (table.kind !== "table") return top;
  const [partitions, all] = await Promise.all(["PARTITIONS", "INDEX"].map((it) => server.records(`SHOW ${it} FROM ${name}`)));
  const indexes = all.filter((it) => it.Index_type === "ANN");
  const figure = (heading, field, format = count) => [heading, (it) => format(it[field]), "figure"];
  const indexColumns = [
    ["Name", (it) => it.Key_name], ["Column", (it) => it.Column_name], figure("Indexed rows", "IndexedRows"),
    figure("Pending rows", "PendingRows"), figure("Lists", "Lists"), figure("Size", "IndexBytes", size),
  ];
  const partitionColumns = [
    ["Name", (it) => it.PartitionName], ["Range", (it) => it.Range, "value"],
    ["Tier", (it) => it.Tier.split(",").map((tier) => badge(tier, tier))], figure("Rows", "RowCount"),
    figure("Segments", "SegmentCount"), figure("Size", "DataSize", size),
  ];
  return [top, indexes.length > 0 && card("Vector indexes", grid(indexColumns, indexes)), card("Partitions", grid(partitionColumns, partitions))];
}

export const tables = (server) => async () => {
  const { tables: all, truncated } = await server.tables();
  const scores = new Map(all.map((table) => [table, el("span", {}, muted("…"))]));
  const chosen = stack();
  let measured = [];
  const readinessOf = (table) => measured.find((it) => it.table_schema === table.database && it.table_name === table.name);
  // It scans tables, so the list does not wait for it.
  server.records(READINESS).then(
    (rows) => {
      measured = rows;
      scores.forEach((cell, table) => put(cell, readinessOf(table) ? score(readinessOf(table)) : muted("–")));
    },
    (error) => put(chosen, failed(error)),
  );
  const open = async (table) => {
    put(chosen, await details(server, table, readinessOf(table)).catch(failed));
    chosen.firstChild.scrollIntoView({ block: "nearest" });
  };
  const name = (it) => [
    muted(`${it.database}.`),
    el("button", { class: "link", title: it.comment, click: () => open(it) }, it.name),
    it.kind !== "table" && badge("", it.kind),
  ];
  const rows = (it) => (it.approximate_rows === undefined ? muted("–") : count(it.approximate_rows));
  const columns = [
    ["Table", name], ["Rows", rows, "figure"], ["Tiers", tiers], ["Vector index", indexHealth],
    ["Readiness", (it) => scores.get(it)],
  ];
  const stored = TIERS.map((tier) => [`Stored ${tier}`, size(total(all.map((it) => it.tier_bytes?.[tier] ?? 0)))]);
  return stack(
    tiles({ Rows: count(total(all.map((it) => it.approximate_rows ?? 0))), ...Object.fromEntries(stored) }),
    truncated && notice("warn", `Only the first ${plural(all.length, "table")} are listed.`),
    card("Tables", grid(columns, all, "There are no tables yet.")),
    chosen,
  );
};

export const nodes = (server) => async () => {
  const [frontends, backends] = await Promise.all(["FRONTENDS", "BACKENDS"].map((it) => server.records(`SHOW ${it}`)));
  const isUp = (node) => node.Alive === "true";
  const state = (it) => [
    badge(isUp(it) ? "good" : "bad", isUp(it) ? "up" : "down"),
    it.SystemDecommissioned === "true" && badge("warn", "leaving"),
    muted(it.ErrMsg),
  ];
  const role = (it) => (it.IsMaster === "true" ? badge("hot", "leader") : it.Role.toLowerCase());
  const field = (heading, name, kind) => [heading, (it) => it[name], kind];
  const shared = [field("Host", "Host", "value"), ["State", state], field("Version", "Version")];
  const up = (all) => `${all.filter(isUp).length} of ${all.length}`;
  return stack(
    tiles({
      "Frontends up": up(frontends),
      "Backends up": up(backends),
      "Backend cores": count(total(backends.map((it) => it.CpuCores))),
      "On disk": size(total(backends.map((it) => it.DataUsedCapacity))),
    }),
    card("Frontends", grid([
      field("Node", "Name"), ...shared, ["Role", role], field("MySQL port", "QueryPort", "figure"),
      field("HTTP port", "HttpPort", "figure"),
    ], frontends)),
    card("Backends", grid([
      field("Node", "BackendId"), ...shared, field("Tablets", "TabletNum", "figure"),
      ["On disk", (it) => size(it.DataUsedCapacity), "figure"], field("Running calls", "RunningCalls", "figure"),
    ], backends, "No backend has joined.")),
  );
};

export function queries(server) {
  const outcome = el("div", { hidden: true });
  let [drawn, drawnFrom] = [null, null];
  const kill = async ({ id }) => {
    const done = () => notice("good", `The statement of session ${id} was killed.`);
    put(outcome, await server.records(`KILL QUERY ${Number(id)}`).then(done, failed));
    outcome.hidden = false;
  };
  return async () => {
    const [sessions, slow] = await Promise.all([SESSIONS, SLOW].map(server.records));
    const running = sessions.filter((it) => it.info !== null && it.info !== SLOW);
    const open = sessions.filter((it) => it.command === "Sleep").length + running.length;
    const lost = sessions.filter((it) => it.command === "Unreachable").map((it) => it.state);
    const from = JSON.stringify([running, open, lost, slow]);
    if (from === drawnFrom) return drawn;
    const shared = [["Query id", (it) => it.query_id, "value"], ["User", (it) => it.user], ["Database", (it) => it.db]];
    const ending = (it) => el("span", { title: it.error_message }, it.error_code ? badge("bad", `error ${it.error_code}`) : badge("good", "done"));
    drawnFrom = from;
    return (drawn = stack(
      tiles({ "Other sessions": count(open), Running: count(running.length), Longest: `${running[0]?.time ?? 0} s` }),
      outcome,
      lost.map((why) => notice("warn", why)),
      card("Running", grid([
        ...shared, ["Frontend", (it) => it.frontend, "figure"], ["Time", (it) => `${it.time} s`, "figure"],
        ["Statement", (it) => it.info, "code"], ["", (it) => el("button", { click: () => kill(it) }, "Kill")],
      ], running, "Nothing is running.")),
      card("Latest slow queries", grid([
        ...shared, ["Started (UTC)", (it) => it.start_time.slice(0, 19), "value"],
        ["Time", (it) => duration(it.duration_ms), "figure"], ["Statement", (it) => it.statement, "code"], ["", ending],
      ], slow.filter((it) => it.query_id), "No statement has taken as long as long_query_time.")),
    ));
  };
}
