// The editor of masks, zones and lines, by pointer, touch or keyboard.
import { appendShape, bindKeys, createElement, findElement, findElements, sendRequest, showToast } from "./common.js";
import { MASK_KINDS, buildCameraUrl, settings } from "./view_settings.js";
import { isZoomed, moveViewport } from "./viewport.js";

const SNAP_PIXELS = 8;
const GRAB_PIXELS = 22;
const DRAG_PIXELS = 5;
const CURSOR_STEP = 0.025;
const TITLES = { zones: "Zone", lines: "Line", ignore: "Ignore mask", privacy: "Privacy mask" };
const RULE_KEYS = { zones: "zone", lines: "line" };

const frame = findElement("#editor");
const canvas = findElement("#shapes");
const isEditable = Boolean(findElement("#draw-actions"));
const pointers = new Map();
let draft = null; // { kind, vertices, cursor }
let selected = null; // { kind, key }: the shape whose corners a finger can drag
let gesture = null; // { start, isDrag, shape, index, vertices }

const listShapes = (source) =>
  Object.keys(TITLES).flatMap((kind) => Object.entries(source[kind]).map(([key, vertices]) => ({ kind, key, vertices })));
const isSameShape = (first, second) => first?.kind === second.kind && first.key === second.key;
const isComplete = () => draft.vertices.length >= (draft.kind === "lines" ? 2 : 3);
const createButton = (textContent, onclick) => createElement("button", { textContent, onclick });

/** Returns the pointer's position in the picture. A point near or beyond an edge is put on it. */
function getPosition({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const snap = (pixels, side) => (pixels < SNAP_PIXELS ? 0 : pixels > side - SNAP_PIXELS ? 1 : Number((pixels / side).toFixed(4)));
  return [snap(clientX - left, width), snap(clientY - top, height)];
}

function renderCanvas() {
  canvas.replaceChildren();
  for (const { kind, vertices } of listShapes(settings.file)) appendShape(canvas, "polygon", `${kind} read-only`, vertices);
  const shapes = listShapes(settings.current).map((shape) => (gesture?.shape && isSameShape(gesture.shape, shape) ? { ...shape, vertices: gesture.vertices } : shape));
  for (const { kind, vertices } of draft ? [...shapes, draft] : shapes) appendShape(canvas, "polygon", kind, vertices);
  const handles = draft ? [draft] : isEditable ? shapes : [];
  for (const vertex of handles.flatMap(({ vertices }) => vertices)) appendShape(canvas, "polyline", "vertex", [vertex, vertex]);
  if (draft?.cursor) appendShape(canvas, "polyline", "keyboard-cursor", [draft.cursor, draft.cursor]);
  frame.classList.toggle("editing", Boolean(draft || selected) || isZoomed());
}

function removeShape({ kind, key }) {
  if (MASK_KINDS.includes(kind)) {
    if (kind === "privacy" && !confirm("Remove this privacy mask? Its area will be stored and shown again.")) return;
    settings.applyChange((current) => current[kind].splice(key, 1));
    return;
  }
  const ruleNames = Object.keys(settings.current.rules).filter((name) => settings.current.rules[name][RULE_KEYS[kind]] === key);
  if (ruleNames.length && !confirm(`This also removes its rules: ${ruleNames.join(", ")}.`)) return;
  settings.applyChange((current) => {
    delete current[kind][key];
    for (const name of ruleNames) delete current.rules[name];
  });
}

function isNameFree(kind, name) {
  const isFree = name && !settings.listNames(kind).includes(name);
  if (!isFree) showToast(name ? `The name “${name}” is taken.` : "Type a name.", true);
  return isFree;
}

function renameShape({ kind, key }) {
  const name = prompt("New name", key)?.trim().normalize();
  if (name === undefined || name === key || !isNameFree(kind, name)) return;
  settings.applyChange((current) => {
    current[kind][name] = current[kind][key];
    delete current[kind][key];
    for (const rule of Object.values(current.rules)) if (rule[RULE_KEYS[kind]] === key) rule[RULE_KEYS[kind]] = name;
  });
}

function createListItem(shape, isFromFile) {
  const { kind, key } = shape;
  const isMask = MASK_KINDS.includes(kind);
  const item = createElement("li");
  const title = `${TITLES[kind]} ${isMask ? Number(key) + 1 : `“${key}”`}${isFromFile ? ", set in the configuration file" : ""}`;
  item.append(createElement("span", { textContent: title }));
  item.firstChild.prepend(createElement("i", { className: kind }));
  if (isFromFile || !isEditable) return item;
  const actions = item.appendChild(createElement("span", { className: "actions" }));
  const isSelected = isSameShape(selected, shape);
  actions.append(
    createButton(isSelected ? "Done" : "Adjust", () => {
      selected = isSelected ? null : shape;
      renderEditor();
      frame.scrollIntoView({ block: "nearest" });
    }),
  );
  if (!isMask) actions.append(createButton("Rename", () => renameShape(shape)));
  actions.append(createButton("Remove", () => removeShape(shape)));
  return item;
}

function renderEditor() {
  if (selected && !settings.current[selected.kind][selected.key]) selected = null;
  renderCanvas();
  findElement("#shape-list").replaceChildren(
    ...listShapes(settings.file).map((shape) => createListItem(shape, true)),
    ...listShapes(settings.current).map((shape) => createListItem(shape, false)),
  );
  if (!isEditable) return;
  findElement("#draw-actions").hidden = Boolean(draft);
  findElement("#drawing-actions").hidden = !draft;
  findElement("#retry-save").hidden = !settings.hasFailed;
  findElement("#finish").disabled = !draft || !isComplete();
  findElement("#undo").disabled = !(draft ? draft.vertices.length : settings.canUndo);
}

function startDrawing(kind) {
  // While images are withheld, the lost masks have to be redrawn without one.
  const isWithheld = !findElement("[data-notice=images_withheld]").hidden;
  if (findElement("[data-live]").hidden && !isWithheld) return showToast("There is no picture to draw on yet.", true);
  draft = { kind, vertices: [] };
  findElement("#name-field").hidden = MASK_KINDS.includes(kind);
  let number = 1;
  while (settings.listNames(kind).includes(`${TITLES[kind]} ${number}`)) number++;
  findElement("#shape-name").value = `${TITLES[kind]} ${number}`;
  canvas.focus({ preventScroll: true });
  frame.scrollIntoView({ block: "nearest" });
  renderEditor();
}

function cancelDrawing() {
  if (!draft) return false;
  draft = null;
  renderEditor();
}

/** Saves the shape that is being drawn, if any. Returns false if it is not saved. */
export async function finishDrawing() {
  if (!draft?.vertices.length) return true;
  const { kind, vertices } = draft;
  const name = findElement("#shape-name").value.trim().normalize();
  const isMask = MASK_KINDS.includes(kind);
  if (!isComplete()) showToast("Add more corners, or cancel.", true);
  if (!isComplete() || !(isMask || isNameFree(kind, name))) return false;
  draft = null;
  const isSaved = await settings.applyChange((current) => (isMask ? current[kind].push(vertices) : (current[kind][name] = vertices)));
  if (isSaved && kind === "privacy") findElement("#stored-events-notice").hidden = false;
  return isSaved;
}

function addVertex(vertex) {
  if (!draft) return false;
  if (draft.kind === "lines") draft.vertices.splice(1);
  draft.vertices.push(vertex ?? draft.cursor ?? [0.5, 0.5]);
  renderEditor();
}

function undoEdit() {
  if (draft) draft.vertices.pop();
  else if (settings.canUndo) settings.undoChange();
  renderEditor();
}

function findVertex({ clientX, clientY, pointerType }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const saved = listShapes(settings.current).filter((shape) => (selected ? isSameShape(selected, shape) : pointerType !== "touch"));
  const candidates = (draft ? [draft] : isEditable ? saved : []).flatMap((shape) =>
    shape.vertices.map(([x, y], index) => ({ shape, index, distance: Math.hypot(left + x * width - clientX, top + y * height - clientY) })),
  );
  return candidates.filter(({ distance }) => distance < GRAB_PIXELS).sort((first, second) => first.distance - second.distance)[0];
}

frame.onpointerdown = (pointerEvent) => {
  if (pointerEvent.button) return;
  frame.setPointerCapture(pointerEvent.pointerId);
  pointers.set(pointerEvent.pointerId, pointerEvent);
  const { shape, index } = pointers.size === 1 ? (findVertex(pointerEvent) ?? {}) : {};
  const vertices = shape === draft ? draft?.vertices : structuredClone(shape?.vertices);
  gesture = { start: pointerEvent, isDrag: pointers.size > 1, shape: shape === draft ? null : shape, index, vertices };
};

frame.onpointermove = (pointerEvent) => {
  const previous = pointers.get(pointerEvent.pointerId);
  if (!previous || !gesture) return;
  pointers.set(pointerEvent.pointerId, pointerEvent);
  const measureDistance = (first, second) => Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
  gesture.isDrag ||= measureDistance(pointerEvent, gesture.start) > DRAG_PIXELS && (gesture.index !== undefined || isZoomed());
  if (!gesture.isDrag) return;
  const other = [...pointers.values()].find((pointer) => pointer !== pointerEvent);
  if (gesture.index !== undefined) gesture.vertices[gesture.index] = getPosition(pointerEvent);
  else if (other) moveViewport(measureDistance(pointerEvent, other) / Math.max(measureDistance(previous, other), 1));
  else moveViewport(1, [pointerEvent.clientX - previous.clientX, pointerEvent.clientY - previous.clientY]);
  renderCanvas();
};

frame.onpointerup = frame.onpointercancel = (pointerEvent) => {
  pointers.delete(pointerEvent.pointerId);
  if (!gesture || pointers.size) return;
  const { isDrag, shape, vertices } = gesture;
  gesture = null;
  if (pointerEvent.type === "pointercancel") renderCanvas();
  else if (!isDrag) addVertex(getPosition(pointerEvent));
  else if (shape) settings.applyChange((current) => (current[shape.kind][shape.key] = vertices));
};

const createCursorMover = (...steps) => () => {
  if (!draft) return false;
  const move = (fraction, axis) => Number(Math.min(Math.max(fraction + CURSOR_STEP * steps[axis], 0), 1).toFixed(4));
  draft.cursor = (draft.cursor ?? [0.5, 0.5]).map(move);
  renderCanvas();
};

async function applyMasksToStoredEvents({ currentTarget: button }) {
  if (!confirm("Black out the saved privacy masks in this camera's stored frames and clips? This cannot be undone.")) return;
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: "Masking…" });
  const result = await sendRequest("POST", buildCameraUrl("apply-masks"));
  Object.assign(button, { disabled: false, textContent: label });
  if (!result) return;
  findElement("#stored-events-notice").hidden = true;
  showToast(result.detail);
}

if (isEditable) {
  for (const button of findElements("[data-draw]")) button.onclick = () => startDrawing(button.dataset.draw);
  findElement("#finish").onclick = finishDrawing;
  findElement("#cancel").onclick = cancelDrawing;
  findElement("#undo").onclick = undoEdit;
  findElement("#retry-save").onclick = () => settings.saveChanges();
  findElement("#apply-masks").onclick = applyMasksToStoredEvents;
  findElement("#shape-name").onkeydown = ({ key }) => void (key === "Enter" && finishDrawing());
  bindKeys({
    Enter: () => Boolean(draft) && finishDrawing(),
    Escape: cancelDrawing,
    Backspace: () => Boolean(draft) && undoEdit(),
    " ": () => addVertex(),
    ArrowLeft: createCursorMover(-1, 0),
    ArrowRight: createCursorMover(1, 0),
    ArrowUp: createCursorMover(0, -1),
    ArrowDown: createCursorMover(0, 1),
  });
}
settings.addEventListener("change", renderEditor);
frame.addEventListener("zoom", renderCanvas);
renderEditor();
