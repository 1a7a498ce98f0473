// Polls each camera's status and image while the page is visible.

import { appendShape, capitalizeFirst, createElement, findElement, findElements, listCorners, sendRequest, showToast } from "./common.js";

const POLL_INTERVAL_MS = 1000;
const STALE_TIMEOUT_MS = 5000;
const REQUEST_TIMEOUT_MS = 20000; // longer than the server's timeout for the daemon
const SNOOZE_S = 3600;
const STATE_LABELS = {
  watching: ["Watching", "success"],
  learning: ["Learning", "accent"],
  connecting: ["Connecting", "idle"],
  off_schedule: ["Off schedule", "idle"],
  dark: ["Dark", "idle"],
  stopped: ["Not watched", "idle"],
  slow: ["Too few frames", "warning"],
  overloaded: ["Overloaded", "warning"],
  offline: ["Offline", "error"],
  tampered: ["Tampered with", "error"],
  unknown: ["No answer", "error"],
};
const STATE_DETAILS = {
  dark: "It is too dark to analyse, which is usual at this time.",
  stopped: "No running Shiftwatch watches this camera.",
  unknown: "The device cannot be reached. Trying again…",
};
const STATES_WITHOUT_VIDEO = ["stopped", "offline", "connecting"];
const DURATION_UNITS = [["days", 86400], ["h", 3600], ["min", 60]];
const TIME_FORMAT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", timeZone: "UTC" };
let deviceOffsetMs = 0; // times are shown by the device's clock, as on every other page

const formatTime = (text) => new Date(Date.parse(text) + deviceOffsetMs).toLocaleString("en-GB", TIME_FORMAT);
const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

function formatDuration(durationS) {
  const [unit, unitS] = DURATION_UNITS.find(([, lengthS]) => durationS >= 2 * lengthS) ?? ["s", 1];
  return `${Math.round(durationS / unitS)} ${unit}`;
}

function formatDetail(camera) {
  if (camera.state === "offline" && camera.last_video_at) return `Offline since ${formatTime(camera.last_video_at)}: ${camera.detail}`;
  if (camera.detail) return capitalizeFirst(camera.detail);
  if (camera.state !== "learning") return STATE_DETAILS[camera.state] ?? "";
  return camera.armed ? "Until it has learnt more, only obvious incidents raise an event." : "It raises no events yet.";
}

class CameraView {
  #isLoading = false;
  #hasRequestedLastFrame = false;
  #maskKey;
  #staleTimer;

  constructor(container) {
    this.container = container;
    this.name = container.dataset.camera;
    this.image = findElement("[data-live]", container);
  }

  #findField(name) {
    return findElement(`[data-field=${name}]`, this.container);
  }

  #setBadge(text) {
    Object.assign(this.#findField("age"), { textContent: text, className: text === "Live" ? "badge live" : "badge" });
  }

  #markImageStale() {
    if (this.#findField("age").textContent === "Live") this.#setBadge("Last picture");
  }

  renderOverlay(camera, localTime) {
    const overlay = this.#findField("overlay");
    const isLive = !STATES_WITHOUT_VIDEO.includes(camera.state) && !this.image.hidden;
    this.#findField("clock").textContent = isLive ? localTime : "";
    overlay.replaceChildren();
    for (const label of findElements(".track-label", this.container)) label.remove();
    for (const kind of findElement("#shapes") ? [] : ["zones", "lines"]) {
      for (const points of Object.values(camera.rule_set?.[kind] ?? {})) appendShape(overlay, "polygon", kind, points);
    }
    for (const { box, class: className } of (isLive && camera.tracks) || []) {
      appendShape(overlay, "polygon", "track", listCorners(box));
      if (className === "other") continue;
      const label = createElement("span", { className: "track-label", textContent: className });
      Object.assign(label.style, { left: `${100 * box[0]}%`, top: `${100 * box[1]}%` });
      overlay.after(label);
    }
  }

  renderHealth(camera) {
    if (!this.#findField("state")) return;
    const [label, severity] = STATE_LABELS[camera.state] ?? [camera.state, "idle"];
    Object.assign(this.#findField("state"), { textContent: label, className: `state ${severity}` });
    this.#findField("detail").textContent = formatDetail(camera);
    this.#findField("figures").hidden = camera.score === undefined;
    if (camera.state === "unknown") this.#markImageStale();
    if (camera.score === undefined) return;
    Object.assign(this.#findField("meter"), { value: camera.score, className: camera.score >= 1 ? "high" : "" });
    this.#findField("score").textContent = `${Math.round(100 * camera.score)}%`;
    this.#findField("progress").value = camera.learnt_s;
    this.#findField("learnt").textContent = formatDuration(camera.learnt_s);
    this.#findField("frames").textContent =
      `${camera.frames_analysed.toLocaleString()} analysed, ${camera.frames_dropped.toLocaleString()} dropped`;
  }

  renderNotices(camera) {
    for (const notice of findElements("[data-notice]", this.container)) notice.hidden = !camera[notice.dataset.notice];
    if (camera.adapted_at) this.#findField("adapted-at").textContent = formatTime(camera.adapted_at);
    const armingNotice = this.#findField("arming");
    const armingText = camera.snoozed_until ? `Snoozed until ${formatTime(camera.snoozed_until)}` : "Disarmed";
    armingNotice.hidden = camera.arming === "armed";
    armingNotice.lastChild.textContent = `${armingText}: anomalies and rules send no alert.`;
  }

  updateImage(camera) {
    const maskKey = JSON.stringify([camera.privacy, camera.settings.privacy, camera.images_withheld]);
    if (maskKey !== this.#maskKey) {
      // The displayed image may lack a mask that was added since it was loaded.
      this.#maskKey = maskKey;
      this.#hasRequestedLastFrame = false;
      this.image.hidden = true;
      this.image.removeAttribute("src");
      this.#setBadge("");
    }
    const hasVideo = !STATES_WITHOUT_VIDEO.includes(camera.state);
    if (!hasVideo) this.#markImageStale();
    const { top, bottom } = this.container.getBoundingClientRect();
    if (camera.images_withheld || this.#isLoading || bottom < 0 || top > innerHeight) return;
    if (hasVideo) {
      this.#loadImage("snapshot.jpg", "Live");
    } else if (this.image.hidden && !this.#hasRequestedLastFrame) {
      this.#hasRequestedLastFrame = true;
      this.#loadImage("last-frame.jpg", "Last event");
    }
  }

  async #loadImage(fileName, badgeText) {
    const maskKey = this.#maskKey;
    const nextImage = new Image();
    nextImage.src = `/api/camera/${fileName}?${new URLSearchParams({ name: this.name, at: Date.now() })}`;
    this.#isLoading = true;
    const decoding = nextImage.decode().then(() => true, () => false);
    const isDecoded = await Promise.race([decoding, sleep(REQUEST_TIMEOUT_MS)]);
    this.#isLoading = false;
    if (!isDecoded || maskKey !== this.#maskKey) return;
    Object.assign(this.image, { src: nextImage.src, hidden: false });
    this.#setBadge(badgeText);
    clearTimeout(this.#staleTimer);
    this.#staleTimer = setTimeout(() => this.#markImageStale(), STALE_TIMEOUT_MS);
  }
}

for (const button of findElements("[data-arming]")) {
  button.onclick = async () => {
    const state = button.dataset.arming;
    const name = button.closest("[data-camera]")?.dataset.camera;
    const parameters = new URLSearchParams({ state, duration_s: SNOOZE_S, ...(name && { name }) });
    if (await sendRequest("POST", `/api/arming?${parameters}`)) showToast(`${name ?? "Every camera"} is ${state}.`);
  };
}

const views = findElements("[data-camera]").map((container) => new CameraView(container));
const renderUnreachable = () => views.forEach((view) => view.renderHealth({ state: "unknown" }));

async function refreshViews() {
  const response = await fetch("/api/cameras", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(`/api/cameras returned ${response.status}`);
  const { cameras, local_time: localTime } = await response.json();
  deviceOffsetMs = Date.parse(`${localTime.slice(0, 19).replace(" ", "T")}Z`) - Date.parse(localTime.replace(" ", "T"));
  for (const view of views) {
    const camera = cameras.find(({ name }) => name === view.name);
    view.renderHealth(camera ?? { state: "unknown" });
    if (!camera) continue;
    view.renderNotices(camera);
    view.updateImage(camera);
    view.renderOverlay(camera, localTime.slice(11, 19));
  }
}

async function pollStatus() {
  while (views.length) {
    if (!document.hidden) {
      // An unresponsive device leaves the request pending, so a timer reports it.
      const unreachableTimer = setTimeout(renderUnreachable, STALE_TIMEOUT_MS);
      await refreshViews().catch(renderUnreachable);
      clearTimeout(unreachableTimer);
    }
    await sleep(POLL_INTERVAL_MS);
  }
}
pollStatus();
