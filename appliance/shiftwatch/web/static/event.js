// The event page: frame viewer, clip player and review buttons.

import { appendShape, bindKeys, findElement, findElements, isPressed, listCorners } from "./common.js";
import { markEvents, saveReviews, undoReview } from "./reviews.js";

const container = findElement(".event");
const video = findElement("video");
const frameButtons = findElements("[data-frame]");
const frames = frameButtons.map(({ dataset }) => ({ ...JSON.parse(dataset.frame), offsetS: Number(dataset.offsetS) }));
const durationS = frames.at(-1)?.offsetS - frames[0]?.offsetS || 1;
const getChartX = (frame) => (100 * (frame.offsetS - frames[0].offsetS)) / durationS;
let currentIndex = Math.max(frameButtons.findIndex(isPressed), 0);
let playbackTimer;

function showFrame(index) {
  currentIndex = (index + frames.length) % frames.length;
  const frame = frames[currentIndex];
  findElement("#frame-viewer img").src = findElement("img", frameButtons[currentIndex]).src;
  const box = {
    x: frame.region_left,
    y: frame.region_top,
    width: frame.region_right - frame.region_left,
    height: frame.region_bottom - frame.region_top,
  };
  for (const name in box) findElement("#frame-viewer rect").setAttribute(name, box[name]);
  for (const element of findElements("[data-value]")) element.textContent = `${Math.round(100 * frame[element.dataset.value])}%`;
  for (const line of findElements(".cursor")) for (const x of ["x1", "x2"]) line.setAttribute(x, getChartX(frame));
  frameButtons.forEach((button, buttonIndex) => button.setAttribute("aria-pressed", buttonIndex === currentIndex));
  findElement(".filmstrip").scrollLeft = frameButtons[currentIndex].offsetLeft - findElement(".filmstrip").clientWidth / 2 + 48;
  findElement("#frame-position").textContent = `${currentIndex + 1} of ${frames.length} · ${frame.offsetS.toFixed(1)} s`;
}

const clipOverlay = findElement("#clip-overlay");
const tracks = JSON.parse(clipOverlay?.dataset.tracks ?? "[]");

/** Draws each track's box at the clip's current time, interpolated between its points. */
function drawClipBoxes() {
  const offsetS = video.currentTime - Number(clipOverlay.dataset.offsetS);
  const svg = clipOverlay.firstChild;
  clipOverlay.style.setProperty("--aspect-ratio", video.videoWidth / video.videoHeight);
  svg.replaceChildren();
  for (const { points } of tracks) {
    const index = points.findIndex(([timeS]) => timeS > offsetS);
    if (index < 1) continue;
    const [[startS, ...start], [endS, ...end]] = points.slice(index - 1, index + 1);
    const weight = (offsetS - startS) / (endS - startS);
    appendShape(svg, "polygon", "", listCorners(start.map((edge, side) => edge + weight * (end[side] - edge))));
  }
  video.requestVideoFrameCallback(drawClipBoxes);
}
if (clipOverlay) video.requestVideoFrameCallback?.(drawClipBoxes);

function setPlaying(isPlaying) {
  clearInterval(playbackTimer);
  findElement("#play")?.setAttribute("aria-pressed", isPlaying);
  findElement("#play span")?.replaceChildren(isPlaying ? "Pause" : "Play");
  if (video && !video.hidden) {
    if (isPlaying) video.play().catch(() => {});
    else video.pause();
  } else if (isPlaying && frames.length) {
    playbackTimer = setInterval(() => showFrame(currentIndex + 1), 200);
  }
}

function switchView(name) {
  setPlaying(false);
  if (video) video.hidden = name !== "clip";
  if (clipOverlay) clipOverlay.hidden = name !== "clip";
  if (frames.length) findElement("#frame-viewer").hidden = name === "clip";
  for (const button of findElements("[data-view]")) button.setAttribute("aria-pressed", button.dataset.view === name);
  if (name === "clip") setPlaying(true);
}

function selectFrame(index) {
  if (!frames.length) return;
  switchView("frames");
  showFrame(index);
}

let isClipPlayable = Boolean(video);
function fallBackToFrames() {
  isClipPlayable = false;
  if (!frames.length) return;
  const wasClipVisible = !video.hidden;
  switchView("frames");
  setPlaying(wasClipVisible);
  findElement("#view-switcher").hidden = true;
  findElement("#clip-error").hidden = false;
}

if (video) {
  // A browser without the codec may report an error, or load the clip without a video track.
  const checkClip = () => {
    if (video.error || (video.readyState && !video.videoWidth)) fallBackToFrames();
  };
  video.onerror = video.onloadedmetadata = checkClip;
  checkClip();
  if (!frames.length) switchView("clip");
}
if (frames.length) {
  showFrame(currentIndex);
  frameButtons.forEach((button, index) => (button.onclick = () => selectFrame(index)));
  for (const button of findElements("[data-view]")) button.onclick = () => switchView(button.dataset.view);
  findElement("#play").onclick = () => setPlaying(!isPressed(findElement("#play")));
  for (const chart of findElements(".chart svg")) {
    chart.onclick = ({ clientX }) => {
      const { left, width } = chart.getBoundingClientRect();
      const distances = frames.map((frame) => Math.abs(getChartX(frame) - (100 * (clientX - left)) / width));
      selectFrame(distances.indexOf(Math.min(...distances)));
    };
  }
}

const classInput = findElement("#class-name");
classInput.oninput = () => (container.dataset.class = classInput.value.trim());
let classRequest;
classInput.onchange = () => (classRequest = saveReviews([[container.dataset.id, { verdict_label: container.dataset.class }]]));

const savedList = JSON.parse(sessionStorage.getItem("list"));
const backLink = findElement("#back");
if (savedList) {
  const listUrl = new URL(savedList.url, location);
  listUrl.searchParams.delete("cursor");
  const normalize = (search) => JSON.stringify([...new URLSearchParams(search)].filter(([, value]) => value).sort());
  if (normalize(listUrl.search) === normalize(location.search)) backLink.href = savedList.url;
}

async function followLink(link) {
  if (!link.href) return;
  await classRequest;
  if (link === backLink && savedList) sessionStorage.setItem("list", JSON.stringify({ ...savedList, isReturning: true }));
  location.assign(link.href);
}

for (const link of findElements("#back, #next, #previous")) {
  link.onclick = (clickEvent) => {
    if (clickEvent.ctrlKey || clickEvent.metaKey) return;
    clickEvent.preventDefault();
    followLink(link);
  };
}

for (const button of findElements("[data-review]")) {
  button.onclick = async ({ pointerType }) => {
    if (pointerType) button.blur(); // or Space, which plays, would press it again
    const action = button.dataset.review;
    if ((await markEvents([container], action)) && action !== "pin") followLink(findElement("#next").href ? findElement("#next") : backLink);
  };
}

const clearButton = findElement("#clear-verdict");
clearButton?.addEventListener("click", () => markEvents([container], ""));
addEventListener("reviewed", () => (clearButton.hidden = !container.dataset.verdict));

findElement("#class-name").onkeydown = ({ key, target }) => {
  if (key === "Enter" || key === "Escape") target.blur();
};

// Auto-repeat is ignored, or a held key would review every following event.
const clickOnKey = (selector) => (keyEvent) => {
  if (!keyEvent.repeat) findElement(selector)?.click();
};
bindKeys({
  r: clickOnKey("[data-review=real]"),
  f: clickOnKey("[data-review=false]"),
  p: clickOnKey("[data-review=pin]"),
  j: clickOnKey("#next"),
  k: clickOnKey("#previous"),
  " ": clickOnKey("#play"),
  Escape: clickOnKey("#back"),
  u: undoReview,
  l: () => findElement("#class-name").focus(),
  c: () => isClipPlayable && switchView(video.hidden ? "clip" : "frames"),
  ArrowLeft: () => selectFrame(currentIndex - 1),
  ArrowRight: () => selectFrame(currentIndex + 1),
});
