// Helpers shared by every page.

export const findElement = (selector, root = document) => root.querySelector(selector);
export const findElements = (selector, root = document) => [...root.querySelectorAll(selector)];
export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const capitalizeFirst = (text) => text.slice(0, 1).toUpperCase() + text.slice(1);
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const isPressed = (button) => button.getAttribute("aria-pressed") === "true";

let toastTimer;
/** `button`, if given, is shown after the text. */
export function showToast(text, isError = false, button = null) {
  const toast = findElement("#toast");
  toast.textContent = capitalizeFirst(text);
  if (button) toast.append(button);
  toast.className = isError ? "error" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), isError || button ? 10000 : 5000);
}

/**
 * Sends `body` as JSON and returns the parsed response, or null after showing the error.
 * `errorHandlers` maps a status code, or `other`, to a function that handles it instead of the toast.
 */
export async function sendRequest(method, url, body, errorHandlers = {}) {
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch(url, { method, headers, body: JSON.stringify(body), keepalive: JSON.stringify(body ?? "").length < 30000 });
    if (response.status === 401) location.reload();
    if (response.ok) return response.status === 204 ? {} : await response.json();
    const { detail } = await response.json();
    const handleError = errorHandlers[response.status] ?? errorHandlers.other;
    if (handleError) await handleError(detail);
    else showToast(detail, true);
  } catch {
    showToast("Shiftwatch cannot be reached, so nothing was saved.", true);
  }
  return null;
}

/** Binds keyboard shortcuts. A handler returns false to keep the browser's default action. */
export function bindKeys(handlers) {
  addEventListener("keydown", (keyEvent) => {
    const { key, target } = keyEvent;
    const handler = handlers[key.length === 1 ? key.toLowerCase() : key];
    const isTyping = target.matches("input:not([type=checkbox]), select");
    const activatesControl = [" ", "Enter"].includes(key) && target.matches("button, summary, video, input");
    const hasModifier = keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.altKey;
    if (!handler || isTyping || activatesControl || hasModifier) return;
    if (handler(keyEvent) !== false) keyEvent.preventDefault();
  });
}

/** Appends a shape whose `points` are [x, y] fractions of the picture. */
export function appendShape(svg, tag, className, points) {
  const shape = document.createElementNS(svg.namespaceURI, tag);
  shape.setAttribute("class", className);
  shape.setAttribute("points", points.join(" "));
  svg.append(shape);
}

export const listCorners = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];

function setAspectRatio(image) {
  if (image.matches(".image-wrapper img") && image.naturalWidth) {
    image.style.setProperty("--aspect-ratio", image.naturalWidth / image.naturalHeight);
  }
}
document.addEventListener("load", ({ target }) => setAspectRatio(target), true);
findElements(".image-wrapper img").forEach(setAspectRatio);
