// Shows one step at a time. Every number was computed by the engine and is in `steps`.
"use strict";

const byId = (id) => document.getElementById(id);
const steps = JSON.parse(byId("steps").textContent);
const svg = document.querySelector("#stage svg");
const nodes = [...svg.querySelectorAll(".node")];
const edges = [...svg.querySelectorAll(".edge")];
const opCount = (steps.length - 2) / 2;
let position = 0;
let timer = null;

// Stepping

function go(to) {
  position = Math.max(0, Math.min(steps.length - 1, to));
  const step = steps[position];
  document.body.dataset.phase = step.phase;
  byId("position").value = position;
  byId("first").disabled = byId("previous").disabled = position === 0;
  byId("last").disabled = byId("next").disabled = position === steps.length - 1;
  if (position === steps.length - 1) pause();
  describe(step);
  mark(step);
  if (step.node) follow(byId(step.node));
}

function describe(step) {
  byId("phase").textContent = {
    start: "Start",
    forward: `Forward pass, step ${position} of ${opCount}`,
    backward: `Backward pass, step ${position - opCount} of ${opCount}`,
    end: "Done",
  }[step.phase];
  byId("name").textContent = step.title;
  byId("formula").textContent = step.formula === step.title ? "" : step.formula ?? "";
  byId("note").textContent = step.note;
  for (const table of ["values", "derivatives"]) fill(byId(table), step[table] ?? []);
}

function fill(table, rows) {
  table.replaceChildren();
  for (const row of rows) {
    const line = table.appendChild(document.createElement("p"));
    for (const part of ["symbol", "text", "role"]) {
      const cell = line.appendChild(document.createElement("span"));
      Object.assign(cell, { className: part, textContent: row[part] });
    }
  }
}

// A node waits until the forward pass computes it. It shows its gradient once all of it is there.
function mark(step) {
  const later = steps.slice(position + 1);
  const waiting = new Set(later.filter((s) => s.phase === "forward").map((s) => s.node));
  const owed = new Set(later.filter((s) => s.phase === "backward").flatMap((s) => s.inputs));
  for (const node of nodes) {
    node.classList.toggle("waiting", waiting.has(node.id));
    node.classList.toggle("reached", position > opCount && (!owed.has(node.id) || node.id === step.node));
    node.classList.toggle("current", node.id === step.node);
  }
  for (const edge of edges) {
    const [, ...heads] = edge.id.split("-");
    edge.classList.toggle("waiting", heads.every((head) => waiting.has(head)));
    edge.classList.toggle("current", heads.includes(step.node));
  }
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (timer !== null) return pause();
  go(position === steps.length - 1 ? 0 : position + 1);
  timer = setInterval(() => go(position + 1), 1500);
  byId("play").textContent = "Pause";
}

function jump(to) {
  pause();
  go(to);
}

// Pan and zoom, by moving the view box

const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const pointAt = (x, y) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());

function zoom(factor, centre = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
  const scale = Math.min(Math.max(view.width / factor, 60), 4 * whole.width) / view.width;
  view.x = centre.x - (centre.x - view.x) * scale;
  view.y = centre.y - (centre.y - view.y) * scale;
  view.width *= scale;
  view.height *= scale;
}

function pan(dx, dy) {
  const pixels = svg.getScreenCTM().a;
  view.x -= dx / pixels;
  view.y -= dy / pixels;
}

// Keep the current node on the screen.
function follow(node) {
  const [box, stage] = [node.getBoundingClientRect(), svg.getBoundingClientRect()];
  const outside = (low, high) => box[low] < stage[low] || box[high] > stage[high];
  const toCentre = (low, high) => (stage[low] + stage[high] - box[low] - box[high]) / 2;
  if (outside("left", "right") || outside("top", "bottom")) {
    pan(toCentre("left", "right"), toCentre("top", "bottom"));
  }
}

let pointer = null;
let travelled = 0;
svg.addEventListener("pointerdown", (event) => {
  [pointer, travelled] = [event, 0];
});
window.addEventListener("pointermove", (event) => {
  if (pointer?.pointerId !== event.pointerId) return;
  const [dx, dy] = [event.clientX - pointer.clientX, event.clientY - pointer.clientY];
  pan(dx, dy);
  [pointer, travelled] = [event, travelled + Math.hypot(dx, dy)];
});
for (const type of ["pointerup", "pointercancel"]) {
  window.addEventListener(type, () => (pointer = null));
}
svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), pointAt(event.clientX, event.clientY));
}, { passive: false });

// A click on a node goes to its step, in the pass that is showing.
svg.addEventListener("click", (event) => {
  const [id, phase] = [event.target.closest(".node")?.id, position > opCount ? "backward" : "forward"];
  const found = steps.findIndex((step) => step.node === id && step.phase === phase);
  if (found >= 0 && travelled < 5) jump(found);
});

// Buttons and keys

const actions = {
  first: () => jump(0),
  previous: () => jump(position - 1),
  play: playOrPause,
  next: () => jump(position + 1),
  last: () => jump(steps.length - 1),
  out: () => zoom(1 / 1.3),
  fit: () => Object.assign(view, whole),
  in: () => zoom(1.3),
};
const keys = {
  Home: "first", ArrowLeft: "previous", PageUp: "previous", p: "play",
  ArrowRight: "next", PageDown: "next", " ": "next", End: "last",
  "-": "out", 0: "fit", "+": "in", "=": "in",
};
for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
window.addEventListener("keydown", (event) => {
  const pressesButton = event.key === " " && event.target.matches("button");
  if (!(event.key in keys) || pressesButton || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[keys[event.key]]();
});
byId("position").max = steps.length - 1;
byId("position").addEventListener("input", (event) => jump(Number(event.target.value)));

// Graphviz gives a line of text no class, so its colour says what it is.
for (const [name, colour] of [["value", "#12467f"], ["gradient", "#7a1f00"]]) {
  for (const text of svg.querySelectorAll(`text[fill="${colour}"]`)) text.classList.add(name);
}
for (const tooltip of svg.querySelectorAll("title")) tooltip.remove();
document.body.classList.toggle("tall", whole.width < 2.4 * whole.height);
go(0);
