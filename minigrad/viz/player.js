// Shows one step at a time. Every number was computed by the engine and is in `steps`.
//
// A step has a `phase`, some words, and rows of `values`, `gradients` or the `terms` of a sum.
// Its `node` is where it happens in the picture, and its `inputs` are where it sends gradients.
"use strict";

const byId = (id) => document.getElementById(id);
const steps = JSON.parse(byId("steps").textContent);
const svg = document.querySelector("#stage svg");
const turn = steps.findLastIndex((step) => ["start", "forward"].includes(step.phase));
let position = 0;
let timer = null;

// For each node: when it is first computed, has all its values, and has all its gradients; and the
// steps to choose from there, by pass.
const [begun, computed, reached, listed] = [{}, {}, {}, {}];
steps.forEach(({ node, phase, inputs = [] }, i) => {
  if (steps[i].listed) (listed[node + phase] ??= []).push(i);
  if (i <= turn) [begun[node], computed[node]] = [begun[node] ?? i, i];
  else for (const id of [node, ...inputs]) reached[id] = id === node ? (reached[id] ?? i) : i;
});

// Stepping

function go(to, playing = false) {
  position = Math.max(0, Math.min(steps.length - 1, to));
  const step = steps[position];
  document.body.dataset.phase = step.phase;
  byId("position").value = position;
  byId("first").disabled = byId("previous").disabled = position === 0;
  byId("last").disabled = byId("next").disabled = position === steps.length - 1;
  clearTimeout(timer);
  timer = playing && position < steps.length - 1 ? setTimeout(go, 1500, position + 1, true) : null;
  byId("play").textContent = timer ? "Pause" : "Play";
  describe(step);
  mark(step);
  follow();
}

function describe(step) {
  byId("phase").textContent = {
    start: "Start",
    forward: `Forward pass, step ${position} of ${turn}`,
    backward: `Backward pass, step ${position - turn} of ${steps.length - turn - 2}`,
    end: "Done",
  }[step.phase];
  for (const id of ["title", "time", "formula", "note"]) byId(id).textContent = step[id] ?? "";
  for (const id of ["values", "gradients", "terms"]) {
    byId(id).replaceChildren();
    for (const row of step[id] ?? []) {
      const line = byId(id).insertRow();
      for (const text of row) line.insertCell().textContent = text;
    }
  }
  const others = listed[step.node + step.phase] ?? [];
  const label = (i) => [steps[i].time, steps[i].title].filter(Boolean).join("   ");
  const options = others.map((i) => new Option(label(i), i, false, i === position));
  byId("others").replaceChildren(new Option(`${others.length} steps here…`, position), ...options);
  byId("others").hidden = others.length < 2;
  byId("panel").scrollTop = 0;
}

function mark(step) {
  for (const { id, classList } of svg.querySelectorAll(".node")) {
    classList.toggle("waiting", position < begun[id]);
    classList.toggle("unfinished", position < computed[id]);
    classList.toggle("reached", position >= (reached[id] ?? turn + 1));
    classList.toggle("current", id === step.node);
  }
  for (const { id, classList } of svg.querySelectorAll(".edge")) {
    const heads = id.split("-").slice(1);
    classList.toggle("waiting", heads.every((head) => position < begun[head]));
    classList.toggle("current", heads.includes(step.node));
  }
}

// Pan and zoom, by moving the view box

const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const scale = () => svg.getScreenCTM().a; // pixels to a point
const middle = (box) => ({ x: box.x + box.width / 2, y: box.y + box.height / 2 });
let zoomChosen = false;

function zoom(factor, about = middle(svg.getBoundingClientRect()), chosen = true) {
  zoomChosen = chosen;
  const centre = DOMPoint.fromPoint(about).matrixTransform(svg.getScreenCTM().inverse());
  const change = Math.min(Math.max(view.width / factor, 60), 4 * whole.width) / view.width;
  for (const axis of ["x", "y"]) view[axis] += (centre[axis] - view[axis]) * (1 - change);
  for (const side of ["width", "height"]) view[side] *= change;
}

function pan(from, to) {
  view.x -= (to.x - from.x) / scale();
  view.y -= (to.y - from.y) / scale();
}

// Keep the current node on the screen, and large enough to read until the reader chooses a zoom.
function follow() {
  const node = byId(steps[position].node);
  if (!node) return zoomChosen || Object.assign(view, whole);
  if (!zoomChosen && scale() < 0.55) zoom(0.85 / scale(), undefined, false);
  const [box, stage] = [node.getBoundingClientRect(), svg.getBoundingClientRect()];
  const outside = (low, high) => box[low] < stage[low] || box[high] > stage[high];
  if (outside("left", "right") || outside("top", "bottom")) pan(middle(box), middle(stage));
}

// One pointer drags. With two, the picture is zoomed about the one that is not moving.
const pointers = new Map();
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
let travelled = 0;
svg.addEventListener("pointerdown", (event) => {
  pointers.set(event.pointerId, event);
  travelled = 0;
});
window.addEventListener("pointermove", (event) => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  const other = [...pointers.values()].find((each) => each !== before);
  if (other) zoom((distance(event, other) + 1) / (distance(before, other) + 1), other);
  else pan(before, event);
  pointers.set(event.pointerId, event);
  travelled += distance(before, event);
});
for (const type of ["pointerup", "pointercancel"]) {
  window.addEventListener(type, (event) => pointers.delete(event.pointerId));
}
svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), event);
}, { passive: false });
window.addEventListener("resize", follow);

// A click on an op goes to it, in this pass and at this time. One on a leaf goes to its gradient.
svg.addEventListener("click", (event) => {
  const id = event.target.closest(".node")?.id;
  const here = listed[id + (position > turn ? "backward" : "forward")] ?? [];
  const leaf = listed[id + "backward"]?.[0] ?? reached[id];
  const found = here.find((i) => steps[i].time === steps[position].time) ?? here[0] ?? leaf;
  if (id && found && travelled < 5) go(found);
});

// Buttons, each with its keys

const actions = {
  first: [() => go(0), "home"],
  previous: [() => go(position - 1), "arrowleft", "pageup"],
  play: [() => (timer ? go(position) : go((position + 1) % steps.length, true)), "p"],
  next: [() => go(position + 1), "arrowright", "pagedown", " "],
  last: [() => go(steps.length - 1), "end"],
  out: [() => zoom(1 / 1.3), "-"],
  fit: [() => { zoom(1); Object.assign(view, whole); }, "0"],
  in: [() => zoom(1.3), "+", "="],
};
for (const [id, [action]] of Object.entries(actions)) byId(id).addEventListener("click", action);
for (const type of ["keydown", "keyup"]) {
  window.addEventListener(type, (event) => {
    const found = Object.values(actions).find((each) => each.includes(event.key.toLowerCase()));
    if (!found || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault(); // or Space would also press the button that has the focus
    if (type === "keydown") found[0]();
  });
}
byId("position").max = steps.length - 1;
for (const id of ["position", "others"]) {
  byId(id).addEventListener("input", (event) => go(Number(event.target.value)));
}

// Graphviz gives a line of text no class, so its colour says what it is.
for (const [name, colour] of [["value", "#12467f"], ["gradient", "#7a1f00"]]) {
  for (const text of svg.querySelectorAll(`text[fill="${colour}"]`)) text.classList.add(name);
}
for (const tooltip of svg.querySelectorAll("title")) tooltip.remove();
document.body.classList.toggle("tall", whole.width < 2.4 * whole.height);
go(0);
