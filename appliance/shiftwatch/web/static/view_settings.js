// One camera's masks, zones, lines and rules: their history, and their synchronization with the server.
import { findElement, sendRequest, showToast } from "./common.js";

export const MASK_KINDS = ["ignore", "privacy"];
const NAMED_KINDS = ["zones", "lines", "rules"];
const MAX_SAVE_ATTEMPTS = 3;

const cameraName = findElement("[data-camera]").dataset.camera;
export const buildCameraUrl = (path, parameters = {}) =>
  `/api/camera/${path}?${new URLSearchParams({ name: cameraName, ...parameters })}`;
export const formatSaveResult = ({ applied }) => (applied ? "Saved and in use." : "Saved for the next start or scan.");

const isEqual = (left, right) => JSON.stringify(left) === JSON.stringify(right);
const subtractPolygons = (polygons, excluded) =>
  polygons.filter((polygon) => !excluded.some((other) => isEqual(polygon, other)));
const completeSettings = (stored) =>
  Object.fromEntries([...MASK_KINDS, ...NAMED_KINDS].map((kind) => [kind, stored[kind] ?? (MASK_KINDS.includes(kind) ? [] : {})]));

/** Three-way merge: returns `target` with the changes that lead from `before` to `after`. */
function replayChanges(target, before, after) {
  const merged = structuredClone(target);
  for (const kind of MASK_KINDS) {
    const removed = subtractPolygons(before[kind], after[kind]);
    merged[kind] = [...subtractPolygons(target[kind], removed), ...subtractPolygons(after[kind], [...before[kind], ...target[kind]])];
  }
  for (const kind of NAMED_KINDS) {
    for (const name of Object.keys({ ...before[kind], ...after[kind] })) {
      if (!Object.hasOwn(after[kind], name)) delete merged[kind][name];
      else if (!isEqual(before[kind][name], after[kind][name])) merged[kind][name] = after[kind][name];
    }
  }
  return structuredClone(merged);
}

/** Dispatches "change" whenever `current` or the result of a save changes. */
class ViewSettings extends EventTarget {
  #saved;
  #version;
  #history = [];
  #lastSave = Promise.resolve();
  hasFailed = false;

  constructor({ stored, file, version }) {
    super();
    this.file = JSON.parse(file);
    this.#saved = completeSettings(JSON.parse(stored));
    this.#version = version;
    this.current = structuredClone(this.#saved);
  }

  get hasUnsavedChanges() {
    return !isEqual(this.current, this.#saved);
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  listNames(kind) {
    return Object.keys({ ...this.file[kind], ...this.current[kind] });
  }

  /** Calls `change` with the settings, and saves them. Returns whether that succeeded. */
  applyChange(change) {
    const before = structuredClone(this.current);
    change(this.current);
    this.#history.push([before, structuredClone(this.current)]);
    return this.saveChanges();
  }

  undoChange() {
    const [before, after] = this.#history.pop();
    this.current = replayChanges(this.current, after, before);
    return this.saveChanges();
  }

  saveChanges() {
    this.dispatchEvent(new Event("change"));
    return (this.#lastSave = this.#lastSave.then(async () => {
      const isSaved = await this.#sendChanges();
      this.hasFailed = !isSaved && this.hasUnsavedChanges;
      this.dispatchEvent(new Event("change"));
      return isSaved;
    }));
  }

  async #mergeServerSettings() {
    const status = await sendRequest("GET", "/api/cameras");
    const camera = status?.cameras.find(({ name }) => name === cameraName);
    if (!camera) return;
    const serverSettings = completeSettings(camera.settings);
    this.current = replayChanges(serverSettings, this.#saved, this.current);
    this.#saved = serverSettings;
    this.#version = camera.settings_version;
  }

  /** Edits that the server rejects are discarded. Those that do not reach it are kept. */
  async #sendChanges() {
    let conflictMessage;
    for (let attempt = 0; attempt < MAX_SAVE_ATTEMPTS; attempt++) {
      conflictMessage = null;
      const sent = structuredClone(this.current);
      const result = await sendRequest("PATCH", buildCameraUrl("settings", { version: this.#version }), sent, {
        409: (detail) => (conflictMessage = detail),
        400: (detail) => {
          showToast(detail, true);
          this.current = structuredClone(this.#saved);
          this.#history.pop();
        },
      });
      if (result) this.#saved = sent;
      else if (!conflictMessage) return false;
      await this.#mergeServerSettings();
      if (result) {
        showToast(formatSaveResult(result) + (attempt ? " They were also changed elsewhere; both changes are kept." : ""));
        return true;
      }
    }
    showToast(conflictMessage, true);
    return false;
  }
}

export const settings = new ViewSettings(findElement("#editor").dataset);
addEventListener("beforeunload", (unloadEvent) => settings.hasUnsavedChanges && unloadEvent.preventDefault());
