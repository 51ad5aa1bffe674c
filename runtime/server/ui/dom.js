// Making elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function h(tag, attributes = {}, ...children) {
  return dressed(document.createElement(tag), attributes, children);
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
function svg(tag, attributes, ...children) {
  return dressed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @type {<E extends HTMLElement | SVGElement>(element: E, attributes: Attributes, children: Child[]) => E} */
function dressed(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    // The page's policy refuses the attribute, and allows the property.
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(2)) {
    if (child !== false && child != null) all.append(child instanceof Node ? child : String(child));
  }
  return all;
}

/**
 * Replaces an element's content. What has a `data-key` keeps the focus, and stays open.
 * @param {Element} element
 * @param {Child[]} children
 */
function fill(element, ...children) {
  const keyOf = (/** @type {Element | null} */ it) => it?.getAttribute("data-key");
  const focused = element.contains(document.activeElement) && keyOf(document.activeElement);
  const opened = [...element.querySelectorAll("details[open] > summary")].map(keyOf);
  element.replaceChildren(nodes(children));
  for (const keyed of element.querySelectorAll("[data-key]")) {
    if (opened.includes(keyOf(keyed))) keyed.parentElement?.setAttribute("open", "");
    if (keyOf(keyed) === focused && keyed instanceof HTMLElement)
      keyed.focus({ preventScroll: true });
  }
  if (focused && !element.contains(document.activeElement))
    element.closest("main")?.querySelector("div")?.focus({ preventScroll: true });
}

/** @type {(title: string, subtitle: Child, ...actions: Child[]) => HTMLElement} */
function heading(title, subtitle, ...actions) {
  document.title = `${title} · stipule`;
  const words = h(
    "div",
    {},
    h("h1", {}, title),
    subtitle && h("p", { class: "muted row" }, subtitle),
  );
  return h("div", { class: "heading" }, words, h("div", { class: "row" }, ...actions));
}

/** @type {(title: string, ...content: Child[]) => HTMLElement} */
function card(title, ...content) {
  return h("section", { class: "card" }, h("h2", {}, title), ...content);
}

/** @type {(title: string, ...content: Child[]) => HTMLElement} */
function folded(title, ...content) {
  return h("details", {}, h("summary", { "data-key": title }, title), ...content);
}

/** @type {(titles: string[], rows: Child[][]) => HTMLElement} */
function table(titles, rows) {
  const head = titles.map((title) => h("th", { scope: "col" }, title));
  const body = rows.map((row) => h("tr", {}, ...row.map((cell) => h("td", {}, cell))));
  return h(
    "div",
    { class: "table" },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/** Those without a value are left out. @param {[string, Child][]} pairs */
function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl", {}, ...given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @type {(title: string, ...advice: Child[]) => HTMLElement} */
function empty(title, ...advice) {
  return h(
    "div",
    { class: "empty" },
    h("strong", {}, title),
    h("p", { class: "muted" }, ...advice),
  );
}

/** @type {(label: Child, control: HTMLElement, hint?: Child) => HTMLElement} */
function labelled(label, control, hint) {
  return h(
    "label",
    { class: "field" },
    h("span", {}, label),
    control,
    hint && h("small", { class: "muted" }, hint),
  );
}

/** Each option is a value and its words. @type {(options: string[][], chosen: string, attributes?: Attributes) => HTMLSelectElement} */
function choice(options, chosen, attributes = {}) {
  const each = options.map(([value, words]) =>
    h("option", { value, selected: value === chosen }, words ?? value),
  );
  return h("select", attributes, each);
}

/** @type {(text: string, tone?: string) => void} */
function announce(text, tone = "succeeded") {
  const toast = h("div", { class: `toast ${tone}` }, text);
  document.getElementById("toasts")?.append(toast);
  setTimeout(() => toast.remove(), tone === "failed" ? 10000 : 4000);
}

/** A button whose work is not started twice, and whose failure is told. @type {(label: string, work: () => Promise<unknown>, look?: string) => HTMLElement} */
function action(label, work, look = "") {
  const press = async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await work().catch((error) => announce(error.message, "failed"));
    button.ariaBusy = "false";
  };
  const button = h(
    "button",
    { type: "button", class: look, "data-key": label, onclick: press },
    label,
  );
  return button;
}

/** Says whether the person has agreed. @type {(title: string, verb: string, ...content: Child[]) => Promise<boolean>} */
function agreed(title, verb, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), ...content);
  const buttons = [
    h("button", { onclick: () => dialog.close() }, "Go back"),
    h("button", { class: "primary", onclick: () => dialog.close("yes") }, verb),
  ];
  dialog.append(h("div", { class: "row end" }, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
