// @ts-check
"use strict";

/** @typedef {{lambda: number, kernel_size: number, cut_cost_ns: number, adds: string[]}} Point */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A function is its name, its size and why it has no choice; an edge its two ends and its cost.
 * @type {{module: string, totalSize: number, totalCost: number, points: Point[],
 *   functions: [string, number, string | null][], edges: [number, number, number][]}}
 */
const { module: moduleName, totalSize, totalCost, points, functions, edges } = JSON.parse(byId("data").textContent ?? "");

const MAX_EDGES = 15;
const [LEFT, RIGHT, TOP, BOTTOM] = [90, 970, 24, 295];
const slider = /** @type {HTMLInputElement} */ (byId("slider"));
const download = /** @type {HTMLAnchorElement} */ (byId("download"));

/** The point at which each function joins the kernel. */
const joins = new Map(points.flatMap((point, index) => point.adds.map((name) => [name, index])));

/** @param {number} size */
const x = (size) => LEFT + ((RIGHT - LEFT) * size) / (totalSize || 1);
/** @param {number} cost */
const y = (cost) => BOTTOM - ((BOTTOM - TOP) * cost) / (points[0].cut_cost_ns || 1);

/** @param {number} ns */
function duration(ns) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(ns, 1)) / 3));
  return `${Number((ns / 1000 ** power).toPrecision(3))} ${["ns", "µs", "ms", "s"][power]}`;
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function draw(tag, attributes, text = "") {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  shape.textContent = text;
  return byId("chart").appendChild(shape);
}

function drawChart() {
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    const [size, cost] = [totalSize * share, points[0].cut_cost_ns * share];
    draw("line", { x1: LEFT, x2: RIGHT, y1: y(cost), y2: y(cost) });
    draw("text", { x: LEFT - 10, y: y(cost) + 4, "text-anchor": "end" }, duration(cost));
    draw("text", { x: x(size), y: BOTTOM + 20, "text-anchor": "middle" }, String(Math.round(size)));
  }
  draw("text", { x: LEFT - 10, y: 12, "text-anchor": "end" }, "cut cost");
  draw("text", { x: (LEFT + RIGHT) / 2, y: BOTTOM + 40, "text-anchor": "middle" }, "kernel size");
  draw("polyline", { points: points.map((point) => `${x(point.kernel_size)},${y(point.cut_cost_ns)}`).join(" ") });
  const r = points.length > 100 ? 1.5 : 4;
  for (const point of points) draw("circle", { cx: x(point.kernel_size), cy: y(point.cut_cost_ns), r });
  draw("circle", { id: "chosen", r: 7 });
}

/**
 * Names only ever become text.
 * @param {string} id
 * @param {(string | number | null)[][]} rows
 */
function fill(id, rows) {
  const body = document.createDocumentFragment();
  for (const cells of rows) {
    const row = body.appendChild(document.createElement("tr"));
    for (const cell of cells) row.insertCell().textContent = String(cell ?? "");
  }
  byId(id).replaceChildren(body);
}

/** @param {number} index */
function choose(index) {
  const point = points[index];
  const until = points[index + 1]?.lambda ?? 1;
  // The rest of the kernel comes last.
  const stays = [...functions.map(([name]) => (joins.get(name) ?? Infinity) <= index), true];
  const kernel = functions.filter((_, number) => stays[number]);
  const user = functions.filter((_, number) => !stays[number]);

  slider.value = String(index);
  byId("chosen").setAttribute("cx", String(x(point.kernel_size)));
  byId("chosen").setAttribute("cy", String(y(point.cut_cost_ns)));
  byId("summary").textContent =
    `λ from ${Number(point.lambda.toPrecision(6))} to ${Number(until.toPrecision(6))}: ` +
    `kernel size ${point.kernel_size} of ${totalSize}, cut cost ${duration(point.cut_cost_ns)}.`;
  byId("kernel-title").textContent = `In the kernel (${kernel.length})`;
  byId("user-title").textContent = `In user space (${user.length})`;
  fill("kernel", kernel.map(([name, size, reason]) => [name, reason, size]));
  fill("user", user.map(([name, size, reason]) => [name, reason, size]));

  const cut = edges.filter(([a, b]) => stays[a] !== stays[b]).sort((first, second) => second[2] - first[2]);
  const nameOf = (/** @type {number} */ number) => functions[number]?.[0] ?? "<kernel>";
  fill("edges", cut.slice(0, MAX_EDGES).map(([a, b, cost]) => [...(stays[a] ? [a, b] : [b, a]).map(nameOf), duration(cost)]));

  // At its own λ a point only ties with the one before.
  const lambda = (point.lambda + until) / 2;
  const partition = {
    lambda,
    kernel: kernel.map(([name]) => name),
    user: user.map(([name]) => name),
    kernel_size: point.kernel_size,
    cut_cost_ns: point.cut_cost_ns,
    objective: (lambda * point.cut_cost_ns) / (totalCost || 1) + ((1 - lambda) * point.kernel_size) / (totalSize || 1),
  };
  download.href = `data:application/json,${encodeURIComponent(JSON.stringify(partition))}`;
}

document.title = byId("title").textContent = `Partitions of ${moduleName}`;
download.download = `${moduleName}-partition.json`;
slider.max = String(points.length - 1);
drawChart();
slider.addEventListener("input", () => (location.hash = slider.value));
byId("chart").addEventListener("click", (event) => {
  const box = byId("chart").getBoundingClientRect();
  const [cx, cy] = [event.clientX - box.left, event.clientY - box.top].map((offset) => (offset * 1000) / box.width);
  const distances = points.map((point) => Math.hypot(x(point.kernel_size) - cx, y(point.cut_cost_ns) - cy));
  location.hash = String(distances.reduce((best, distance, index) => (distance < distances[best] ? index : best), 0));
});

/** The address holds the choice, so that a link can name a point. */
function follow() {
  const index = Number(location.hash.slice(1));
  choose(points[index] ? index : 0);
}
addEventListener("hashchange", follow);
follow();
