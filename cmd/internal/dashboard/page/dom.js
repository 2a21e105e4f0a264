// Every node is made here, and strings only ever become text.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @param {string} spec a tag, with its classes after dots
 * @param {Child[]} children
 */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  for (const child of children) if (child) node.append(child);
  return node;
}

/**
 * @template {Element} T
 * @param {T} node
 * @param {Record<string, string | number>} attributes
 */
export function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
  const node = set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  node.append(...children);
  return node;
}

/**
 * A bar that begins and ends at shares of its track.
 * @param {string} kind
 * @param {number} from
 * @param {number} share
 */
export function bar(kind, from, share) {
  const node = el("i.bar");
  node.classList.add(kind);
  node.style.left = (100 * from).toFixed(1) + "%";
  node.style.width = (100 * Math.min(share, 1)).toFixed(1) + "%";
  return node;
}

/** @param {string} id */
export function byID(id) {
  const node = document.getElementById(id);
  if (!node) throw new Error("the page has no #" + id);
  return node;
}

/**
 * Gives a node these children. Those that have not changed stay, and with them what is
 * selected, focused or pointed at.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function show(parent, children) {
  const old = [...parent.children];
  const wanted = children.map((child) => {
    const same = old.findIndex((candidate) => candidate.isEqualNode(child));
    return same < 0 ? child : old.splice(same, 1)[0];
  });
  for (const gone of old) gone.remove(); // first, so that those that stay need not move
  wanted.forEach((child, i) => {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
}
