// Zooms and pans the editor's picture.
import { findElement, findElements } from "./common.js";

const MAX_ZOOM = 8;
const frame = findElement("#editor");
const picture = findElement(".image-wrapper", frame);
let zoom = 1;
let offset = [0, 0];

export const isZoomed = () => zoom > 1;

/** Scales about the frame's centre by `factor`, then moves by `shift` in CSS pixels. */
export function moveViewport(factor, shift = [0, 0]) {
  const nextZoom = Math.min(Math.max(zoom * factor, 1), MAX_ZOOM);
  const limits = [picture.offsetWidth, picture.offsetHeight].map((side) => (side * (nextZoom - 1)) / 2);
  offset = offset.map((value, axis) => Math.min(Math.max((value * nextZoom) / zoom + shift[axis], -limits[axis]), limits[axis]));
  zoom = nextZoom;
  picture.style.transform = `translate(${offset[0]}px, ${offset[1]}px) scale(${zoom})`;
  picture.style.setProperty("--zoom", zoom);
  frame.dispatchEvent(new Event("zoom"));
}

for (const button of findElements("[data-zoom]")) button.onclick = () => moveViewport(Number(button.dataset.zoom));
frame.onwheel = (wheelEvent) => {
  if (!wheelEvent.ctrlKey) return; // a touchpad's pinch sets it too
  wheelEvent.preventDefault();
  moveViewport(Math.exp(-wheelEvent.deltaY / 200));
};
