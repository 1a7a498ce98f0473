// Stores verdicts, classes and pins. Marking twice changes nothing; only Undo takes a mark back.
import { createElement, findElement, findElements, formatCount, isPressed, sendRequest, showToast } from "./common.js";

const UNDO_KEY = "undo";
let lastRequest = Promise.resolve();

function renderReview(event) {
  for (const container of findElements(`[data-id="${event.id}"]`)) {
    const countChange = Number(Boolean(container.dataset.verdict)) - Number(Boolean(event.verdict));
    Object.assign(container.dataset, { verdict: event.verdict ?? "", class: event.verdict_label ?? "" });
    for (const button of findElements("[data-review]", container)) {
      const action = button.dataset.review;
      button.setAttribute("aria-pressed", action === "pin" ? event.pinned : action === event.verdict);
    }
    dispatchEvent(new CustomEvent("reviewed", { detail: { countChange: event.suppressed ? 0 : countChange } }));
  }
}

/** Sends [id, review] pairs after all earlier ones, so that the last action wins. Returns whether it saved. */
export function saveReviews(reviews) {
  const send = async () => {
    for (const [body, group] of Map.groupBy(reviews, ([, review]) => JSON.stringify(review))) {
      const events = await sendRequest("PATCH", "/api/events", { ids: group.map(([id]) => id), review: JSON.parse(body) });
      if (!events) return false;
      events.forEach(renderReview);
    }
    return true;
  };
  return (lastRequest = lastRequest.then(send));
}

const buildVerdict = ({ dataset }, verdict) => [dataset.id, { verdict: verdict || null, verdict_label: dataset.class || null }];

/** `action` is "real", "false", "pin", or "" to remove the verdict. */
export async function markEvents(containers, action) {
  if (action === "pin") {
    const pinned = !containers.every((container) => isPressed(findElement("[data-review=pin]", container)));
    return saveReviews(containers.map(({ dataset }) => [dataset.id, { pinned }]));
  }
  const changed = containers.filter(({ dataset }) => dataset.verdict !== action);
  const reviews = changed.map((container) => buildVerdict(container, container.dataset.verdict));
  if (!(await saveReviews(containers.map((container) => buildVerdict(container, action))))) return false;
  if (changed.length) {
    const text = `${formatCount(changed.length, "event")} ${action ? `marked ${action}` : "unmarked"}.`;
    sessionStorage.setItem(UNDO_KEY, JSON.stringify({ text, reviews, savedAt: Date.now() }));
    offerUndo();
  }
  return true;
}

export async function undoReview() {
  const undo = JSON.parse(sessionStorage.getItem(UNDO_KEY));
  sessionStorage.removeItem(UNDO_KEY);
  if (undo && (await saveReviews(undo.reviews))) showToast("Undone.");
}

/** The offer survives the move to the next event. */
function offerUndo() {
  const undo = JSON.parse(sessionStorage.getItem(UNDO_KEY));
  if (undo && Date.now() - undo.savedAt < 5000) {
    showToast(undo.text, false, createElement("button", { textContent: "Undo", onclick: undoReview }));
  }
}

offerUndo();
