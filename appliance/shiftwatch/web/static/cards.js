// A grid of event cards: marking, selection, bursts and moving previews.
import { bindKeys, findElement, findElements } from "./common.js";
import { markEvents, undoReview } from "./reviews.js";

const PREVIEW_INTERVAL_MS = 300;
const MAX_PREVIEW_FRAMES = 10;
const LIST_KEY = "list";

export const cards = findElements(".card");
const getCheckBox = (card) => findElement(".card-selector input", card);
const listSelected = () => cards.filter((card) => getCheckBox(card).checked);
/** A collapsed burst's first card stands for all of its events. */
const listRepresented = (card) =>
  cards.filter((other) => other === card || (other.hidden && other.dataset.burst === card.dataset.burst));

function renderSelection() {
  const selected = listSelected();
  findElement("#selection-bar").hidden = !selected.length;
  findElement("#selection-count").textContent = `${selected.length} selected`;
  findElement("#export-selection").href = `/api/evidence.zip?${new URLSearchParams(selected.map(({ dataset }) => ["id", dataset.id]))}`;
}

function selectCards(selected, isSelected) {
  for (const card of selected) getCheckBox(card).checked = isSelected;
  renderSelection();
}

function expandBurst(card) {
  for (const member of listRepresented(card)) member.hidden = false;
  findElement("[data-expand]", card)?.remove();
}

const previews = new Map();
function setPreviewing(card, isPreviewing) {
  const image = findElement(".image-wrapper img", card);
  const frameCount = Number(card.dataset.frames);
  if (!image || frameCount < 2 || isPreviewing === previews.has(card)) return;
  card.classList.toggle("previewing", isPreviewing);
  if (!isPreviewing) {
    clearInterval(previews.get(card).timer);
    image.src = previews.get(card).stillUrl;
    previews.delete(card);
    return;
  }
  const step = Math.ceil(frameCount / MAX_PREVIEW_FRAMES);
  let number = 0;
  const showNextFrame = () => {
    if (!image.complete) return;
    image.src = `/api/events/${card.dataset.id}/frames/${number}.jpg`;
    number = number + step < frameCount ? number + step : 0;
  };
  previews.set(card, { stillUrl: image.src, timer: setInterval(showNextFrame, PREVIEW_INTERVAL_MS) });
}

// Without a pointer that hovers, the cards in the middle of the screen move.
const centreObserver = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => setPreviewing(target, isIntersecting)),
  { rootMargin: "-49% 0px" },
);

for (const card of cards) {
  for (const button of findElements("[data-review]", card)) button.onclick = () => markEvents([card], button.dataset.review);
  getCheckBox(card).onchange = ({ target }) => selectCards(listRepresented(card), target.checked);
  findElement("[data-expand]", card)?.addEventListener("click", () => expandBurst(card));
  if (matchMedia("(prefers-reduced-motion)").matches) continue;
  if (matchMedia("(hover: none)").matches) centreObserver.observe(card);
  card.onpointerenter = card.onpointerleave = ({ type, pointerType }) => {
    if (pointerType === "mouse") setPreviewing(card, type === "pointerenter");
  };
}

const getFocusedCard = () => document.activeElement.closest(".card");

function moveFocus(step) {
  if (getFocusedCard()) expandBurst(getFocusedCard());
  const card = cards[getFocusedCard() ? cards.indexOf(getFocusedCard()) + step : 0];
  if (!card) return;
  expandBurst(cards.find(({ dataset }) => dataset.burst === card.dataset.burst));
  findElement("a", card).focus();
}

const createReviewHandler = (action) => (keyEvent) => {
  if (!getFocusedCard() || keyEvent.repeat) return;
  findElement(`[data-review=${action}]`, getFocusedCard()).click();
  if (action !== "pin") moveFocus(1);
};

if (cards.length) {
  findElement("#select-all").onclick = () => selectCards(cards, true);
  findElement("#clear-selection").onclick = () => selectCards(cards, false);
  for (const button of findElements("[data-bulk]")) {
    button.onclick = async () => (await markEvents(listSelected(), button.dataset.bulk)) && selectCards(cards, false);
  }
  renderSelection();
  bindKeys({
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    r: createReviewHandler("real"),
    f: createReviewHandler("false"),
    p: createReviewHandler("pin"),
    x: () => getFocusedCard() && getCheckBox(getFocusedCard()).click(),
    u: undoReview,
  });
}

// The event page returns to this page of the list, at this position.
const savedList = JSON.parse(sessionStorage.getItem(LIST_KEY));
if (savedList?.isReturning && savedList.url === location.pathname + location.search) {
  for (const card of cards) if (savedList.visibleIds.includes(card.dataset.id) && card.hidden) expandBurst(cards.find(({ dataset }) => dataset.burst === card.dataset.burst));
  scrollTo(0, savedList.scrollY);
}
addEventListener("pagehide", () => {
  const visibleIds = cards.filter((card) => !card.hidden).map(({ dataset }) => dataset.id);
  sessionStorage.setItem(LIST_KEY, JSON.stringify({ url: location.pathname + location.search, scrollY, visibleIds }));
});
