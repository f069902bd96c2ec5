// Builds elements. A string always becomes a text node: nothing in the console parses markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const put = (parent, ...children) => parent.replaceChildren(...present(children));

export const notice = (tone, text) => el("p", { class: `notice ${tone}`, role: tone === "bad" && "alert" }, text);

export const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);

export const card = (title, ...children) => el("section", { class: "card" }, el("h2", {}, title), children);

export const muted = (text) => el("span", { class: "muted" }, text);

export const count = (number) => Number(number).toLocaleString("en-US");

export const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

export const quote = (name) => `\`${name.replaceAll("`", "``")}\``;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGT"[power]}iB` : `${bytes} B`;
}

export const duration = (ms) => (ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`);

/** Each column is [heading, cell of a row, class]. */
export function grid(columns, rows, whenEmpty) {
  if (!rows.length && whenEmpty) return el("p", { class: "empty" }, whenEmpty);
  const head = el("tr", {}, columns.map(([heading, , kind]) => el("th", { class: kind, scope: "col" }, heading)));
  const line = (row) => el("tr", {}, columns.map(([, cell, kind]) => el("td", { class: kind }, cell(row))));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map(line))));
}

/** Each part is [class, share from 0 to 1]. */
export function bar(parts) {
  const piece = ([tone, share]) => {
    const element = el("span", { class: tone });
    element.style.width = `${100 * share}%`;
    return element;
  };
  return el("span", { class: "bar" }, parts.map(piece));
}
