const DAY_SECONDS = 86400;
const SELECT_KEYS = ["camera", "zone", "class", "color", "date"];
const getElement = selector => document.querySelector(selector);
const list = getElement("#events"), form = getElement("form");
const player = getElement("dialog"), video = getElement("video");
const cards = [...list.children], fields = form.elements;
let playlist = [], playlistIndex = 0;

function getValues(card, key) {
  return (key === "color" ? card.dataset.color.split(" ") : [card.dataset[key]]).filter(Boolean);
}

/* Whether the event overlaps the chosen times of day. A range such as 22:00 to 06:00 wraps. */
function isInTimeRange(card) {
  if (!fields.after.value && !fields.before.value) return true;
  const after = fields.after.value ? fields.after.valueAsNumber / 1000 : 0;
  let before = fields.before.value ? fields.before.valueAsNumber / 1000 : DAY_SECONDS;
  if (before < after) before += DAY_SECONDS;
  const start = Number(card.dataset.start), end = start + Number(card.dataset.dwell);
  return [-DAY_SECONDS, 0, DAY_SECONDS].some(shift => start < before + shift && end >= after + shift);
}

function filterCards() {
  for (const card of cards) {
    card.hidden = Number(card.dataset.dwell) < Number(fields.dwell.value)
      || !isInTimeRange(card)
      || SELECT_KEYS.some(key => fields[key].value && !getValues(card, key).includes(fields[key].value));
  }
  fields.shown.value = `${cards.filter(card => !card.hidden).length} of ${cards.length} shown`;
}

function sortCards() {
  const sortedCards = [...cards], fragment = new DocumentFragment();
  if (fields.order.value === "last") sortedCards.reverse();
  if (fields.order.value === "longest") sortedCards.sort((a, b) => b.dataset.dwell - a.dataset.dwell);
  list.replaceChildren();
  for (const card of sortedCards) fragment.append(card);
  list.append(fragment);
}

function playClip(index) {
  if (!playlist[index]) return;
  const link = playlist[playlistIndex = index];
  video.src = link.href;
  getElement("#caption").textContent = [...link.children].slice(1).map(part => part.textContent).join(" · ");
  getElement("#previous").disabled = index === 0;
  getElement("#next").disabled = index === playlist.length - 1;
  if (!player.open) player.showModal();
}

for (const key of SELECT_KEYS) {
  const values = [...new Set(cards.flatMap(card => getValues(card, key)))].sort();
  fields[key].append(new Option("All", ""), ...values.map(value => new Option(value, value)));
  fields[key].parentElement.hidden = values.every(value => cards.every(card => getValues(card, key).includes(value)));
}
form.hidden = !cards.length;
form.oninput = event => event.target === fields.order ? sortCards() : filterCards();
form.onsubmit = event => event.preventDefault();
list.onclick = event => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  playlist = [...list.querySelectorAll("li:not([hidden]) a[href]")];
  playClip(playlist.indexOf(link));
};
getElement("#previous").onclick = () => playClip(playlistIndex - 1);
getElement("#next").onclick = () => playClip(playlistIndex + 1);
getElement("#close").onclick = () => player.close();
player.onclose = () => video.pause();
filterCards();
