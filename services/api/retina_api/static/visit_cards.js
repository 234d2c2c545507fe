// Poll the server-rendered cards of the upload page.

const CARD_POLL_INTERVAL_MS = { waiting: 1000, idle: 4000 };
const CARD_REQUEST_TIMEOUT_MS = 15000;
let cardPollTimer;
let cardRequestNumber = 0;

// Unchanged cards keep their elements, and so their focus and their loaded thumbnails.
function updateCardList(list, newList) {
  const cards = [...newList.children].map((card) => [...list.children].find((oldCard) => oldCard.isEqualNode(card)) ?? card);
  for (const oldCard of [...list.children]) if (!cards.includes(oldCard)) oldCard.remove();
  for (const [index, card] of cards.entries()) if (list.children[index] !== card) list.insertBefore(card, list.children[index]);
}

async function refreshVisitCards() {
  const requestNumber = ++cardRequestNumber;
  clearTimeout(cardPollTimer);
  const options = { redirect: "manual", signal: AbortSignal.timeout(CARD_REQUEST_TIMEOUT_MS) };
  const response = await fetch("/upload/cards", options).catch(() => null);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  if (requestNumber !== cardRequestNumber) return;
  const errorElement = document.querySelector("#cards-error");
  errorElement.hidden = html !== null;
  if (response?.type === "opaqueredirect") {
    errorElement.textContent = "You are signed out. Load the page again to sign in.";
    for (const list of document.querySelectorAll(".visit-cards")) list.replaceChildren();
    return;
  }
  if (html === null) errorElement.textContent = "The service does not respond, so these cards may be out of date. Retrying.";
  else {
    const { content } = createElement("template", { innerHTML: html });
    for (const list of document.querySelectorAll(".visit-cards")) updateCardList(list, content.getElementById(list.id));
  }
  const isWaiting = document.querySelector("#visit-cards [data-state=waiting]");
  if (!document.hidden) cardPollTimer = setTimeout(refreshVisitCards, CARD_POLL_INTERVAL_MS[isWaiting ? "waiting" : "idle"]);
}

if (document.querySelector("#visit-cards")) {
  document.addEventListener("visibilitychange", refreshVisitCards);
  refreshVisitCards();
}
