// Draws a workflow from its shape, and lights up a run's way through it. Names are only ever set as text.

/** @typedef {{ name: string, caption?: string, is_end?: boolean }} Node */
/** @typedef {{ from: string, to: string, label?: string | null, is_detour?: boolean }} Arrow */
/** @typedef {{ nodes: Record<string, string>, arrows: [string, string][] }} Progress */

/** Laying out more than this would hold the page up for seconds. */
const MOST_NODES = 300;

await new Promise((loaded) => {
  const script = Object.assign(document.createElement("script"), { onload: loaded });
  script.src = "/console/assets/vendor/dagre-3.1.5.min.js";
  document.head.append(script);
});
/** @type {typeof import("@dagrejs/dagre")} */
const dagre = Reflect.get(window, "dagre");

/** @param {Element} parent @param {string} tag @param {Record<string, string | number>} attributes @param {string} [text] */
function add(parent, tag, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text ?? "";
  return parent.appendChild(element);
}

const ruler = document.createElement("canvas").getContext("2d");

/** @param {string} text @param {string} font */
function widthOf(text, font) {
  if (ruler) ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return ruler?.measureText(text).width ?? text.length * 8;
}

/** A condition, short enough to stand beside its arrow. @param {string} label */
function brief(label) {
  const letters = [...label.replaceAll(/\b(state|result)\.(\w+\.(?=\w))*/g, "")];
  return letters.length > 26 ? `${letters.slice(0, 25).join("")}…` : letters.join("");
}

/** Rounds the corners of a line through points. @param {{ x: number, y: number }[]} points */
function curve(points) {
  return points
    .map(({ x, y }, index) => {
      const next = points[index + 1];
      if (index === 0) return `M${x},${y}`;
      if (!next) return `L${x},${y}`;
      return index === points.length - 2
        ? `Q${x},${y} ${next.x},${next.y}`
        : `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
    })
    .slice(0, points.length > 2 ? -1 : undefined)
    .join("");
}

/** An arrow from a node to itself, in the room that the layout leaves on its right.
 * @param {{ x: number, y: number, width: number }} box @param {string | null | undefined} label */
function loop({ x, y, width }, label) {
  const side = x + width / 2;
  const corners = [
    [0, -9],
    [22, -18],
    [22, 18],
    [0, 9],
  ];
  const points = corners.map(([right = 0, down = 0]) => ({ x: side + right, y: y + down }));
  return { points, x: side + 26 + widthOf(brief(label ?? ""), "11px") / 2, y };
}

/** @param {HTMLElement} frame @param {{ nodes: Node[], arrows: Arrow[] }} shape */
function layOut(frame, { nodes, arrows }) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ nodesep: 24, ranksep: 36, edgesep: 16, marginx: 12, marginy: 12 });
  // By place and not by name, as the library keeps its nodes as the keys of a plain object.
  const id = (/** @type {string} */ name) => `n${nodes.findIndex((node) => node.name === name)}`;
  for (const { name, caption = "", is_end } of nodes) {
    const width = Math.max(widthOf(name, "600 13px"), widthOf(caption, "11px"), is_end ? 28 : 64) + 28;
    graph.setNode(id(name), { width, height: is_end ? 26 : caption ? 46 : 34 });
  }
  arrows.forEach(({ from, to, label }, index) => {
    const room = label ? { width: widthOf(brief(label), "11px") + 6, height: 14, labelpos: "c" } : {};
    graph.setEdge(id(from), id(to), room, String(index));
  });
  dagre.layout(graph);

  const selfward = arrows.filter(({ from, to }) => from === to);
  const reaches = selfward.map(
    ({ from, label }) => loop(graph.node(id(from)), label).x + widthOf(brief(label ?? ""), "11px") / 2 + 12,
  );
  const [width, height] = [Math.max(graph.graph().width, ...reaches), graph.graph().height];
  const svg = add(frame, "svg", {
    viewBox: `0 0 ${width} ${height}`,
    width,
    height,
    role: "img",
    "aria-label": "The workflow's graph",
  });
  svg.style.minWidth = `${width * 0.7}px`;
  const tip = add(svg, "marker", {
    id: "tip",
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 8,
    markerHeight: 8,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  });
  add(tip, "path", { d: "M0,0L8,4L0,8z", fill: "context-stroke" });
  arrows.forEach(({ from, to, label, is_detour }, index) => {
    const { points, x, y } =
      from === to ? loop(graph.node(id(from)), label) : graph.edge(id(from), id(to), String(index));
    const group = add(svg, "g", {
      class: is_detour ? "arrow detour" : "arrow",
      "data-arrow": JSON.stringify([from, to]),
    });
    add(group, "path", { d: curve(points), "marker-end": "url(#tip)" });
    if (label) add(add(group, "text", { x, y }, brief(label)), "title", {}, label);
  });
  for (const { name, caption, is_end } of nodes) {
    const { x, y, width, height } = graph.node(id(name));
    const group = add(svg, "g", { class: is_end ? "box end" : "box", "data-node": name });
    add(group, "rect", { x: x - width / 2, y: y - height / 2, width, height, rx: is_end ? 13 : 8 });
    add(group, "text", { x, y: caption ? y - 7 : y }, name.trim());
    if (caption) add(group, "text", { x, y: y + 10, class: "caption" }, caption);
  }
}

/** @param {HTMLElement} frame @param {HTMLElement | null} legend */
export function draw(frame, legend) {
  if (!frame.hasChildNodes()) {
    const shape = JSON.parse(frame.dataset.shape ?? "");
    if (shape.nodes.length > MOST_NODES) frame.textContent = "This graph is too large to draw.";
    else layOut(frame, shape);
  }
  /** @type {Progress} */
  const progress = JSON.parse(legend?.dataset.progress ?? '{"nodes": {}, "arrows": []}');
  const [states, taken] = [
    new Map(Object.entries(progress.nodes)),
    progress.arrows.map((arrow) => JSON.stringify(arrow)),
  ];
  for (const box of frame.querySelectorAll("[data-node]")) {
    box.setAttribute("data-state", states.get(box.getAttribute("data-node") ?? "") ?? "");
  }
  for (const arrow of frame.querySelectorAll("[data-arrow]")) {
    arrow.classList.toggle("taken", taken.includes(arrow.getAttribute("data-arrow") ?? ""));
  }
}
