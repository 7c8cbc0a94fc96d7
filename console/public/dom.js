// Draws a description of the page, keeping the elements that stay, and so the focus and the selection.
// A string always becomes a text node: nothing here parses markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: (Tag | string)[]}} Tag */
/** @typedef {Tag | string | false | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {Child[]} Children */

const SVG = "http://www.w3.org/2000/svg";
/** What the user changes lives in the element's property, and not in its attribute. */
const PROPERTIES = ["value", "checked"];

/** @type {WeakMap<Node, Attributes>} */
const drawn = new WeakMap();
let draw = () => {};
let isDue = false;

/**
 * @param {string} name A tag and its classes, such as `span.badge.bad`.
 * @param {Attributes} attributes `key` tells siblings apart, `on...` listens, and `mounted` gets the new element.
 * @param {Children} children
 * @returns {Tag}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: names || undefined }, children: children.flatMap(flat) };
}

/**
 * What is left out still holds its place, so that its siblings keep their elements.
 * @type {(child: Child) => (Tag | string)[]}
 */
const flat = (child) => (Array.isArray(child) ? child.flatMap(flat) : [child || ""]);

/** @type {(root: Element, view: () => Child) => void} */
export const mount = (root, view) => {
  draw = () => {
    const focused = document.activeElement;
    patchChildren(root, flat(view()));
    // An element that changes places loses the focus.
    if (document.activeElement === document.body && focused instanceof HTMLElement)
      focused.focus({ preventScroll: true });
  };
  draw();
};

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** @type {(parent: Element, children: (Tag | string)[]) => void} */
const patchChildren = (parent, children) => {
  const old = Map.groupBy([...parent.childNodes], (node, index) =>
    node instanceof Text ? index : `${node.nodeName.toLowerCase()} ${drawn.get(node)?.key}`,
  );
  const kept = children.map((child, index) =>
    old.get(typeof child === "string" ? index : `${child.tag} ${child.attributes.key}`)?.shift(),
  );
  for (const node of [...old.values()].flat()) node.remove();
  let next = parent.firstChild;
  children.forEach((child, index) => {
    const node = kept[index] ?? create(parent, child);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof child !== "string") patch(/** @type {Element} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
  });
};

/** @type {(parent: Element, child: Tag | string) => ChildNode} */
const create = (parent, child) => {
  if (typeof child === "string") return document.createTextNode(child);
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
};

/** @type {(element: Element, tag: Tag) => void} */
const patch = (element, { attributes, children }) => {
  const old = drawn.get(element);
  drawn.set(element, attributes);
  for (const name of Object.keys({ ...old, ...attributes })) {
    const value = attributes[name];
    if (name.startsWith("on")) Reflect.set(element, name, value ? dispatch : null);
    else if (value === old?.[name] || ["key", "mounted", ...PROPERTIES].includes(name)) continue;
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  patchChildren(element, children);
  // After the children, since a list's value is one of its options.
  for (const name of PROPERTIES.filter((name) => name in attributes)) {
    if (Reflect.get(element, name) !== attributes[name]) Reflect.set(element, name, attributes[name]);
  }
  if (!old && typeof attributes.mounted === "function") attributes.mounted(element);
};

/** @param {Event} event */
function dispatch(event) {
  const listener = drawn.get(/** @type {Node} */ (event.currentTarget))?.[`on${event.type}`];
  if (typeof listener === "function") listener(event);
  redraw();
}
