const PAGE_SIZE = 60;
const data = JSON.parse(document.querySelector("#review-data").textContent);
const form = document.querySelector("#review form"), fields = form.elements;
const list = document.querySelector("#objects"), cardTemplate = document.querySelector("#card");
const objects = data.rows.map(([id, confidence, time, offset, thumbnail, ...stringIndices]) => {
  const [detectedLabel, routes, speed, camera, file] = stringIndices.map(index => data.strings[index]);
  return {id, confidence, time, offset, thumbnail, detectedLabel, routes: routes.split("\n"), speed, camera, file};
});
/* By object id: the new class or "", and whether the object is rejected. */
const corrections = new Map(Object.entries(data.corrections));
let matches = objects, pageIndex = 0, hasUnsavedChanges = false;

function updateSummary() {
  const rejectedCount = [...corrections.values()].filter(([, isRejected]) => isRejected).length;
  fields.summary.value = `${corrections.size - rejectedCount} reclassified, ${rejectedCount} rejected`
    + (hasUnsavedChanges ? " (not saved)" : "");
}

function createCard(object) {
  const card = cardTemplate.content.firstElementChild.cloneNode(true);
  const select = card.querySelector("select"), button = card.querySelector("button");
  const getCorrection = () => corrections.get(object.id) ?? ["", false];
  const showCorrection = () => {
    const [label, isRejected] = getCorrection();
    select.value = label || object.detectedLabel;
    button.textContent = isRejected ? "Restore" : "Reject";
    card.className = isRejected ? "rejected" : label ? "reclassified" : "";
  };
  const setCorrection = isRejected => {
    const label = select.value === object.detectedLabel ? "" : select.value;
    if (label || isRejected) corrections.set(object.id, [label, isRejected]);
    else corrections.delete(object.id);
    hasUnsavedChanges = true;
    showCorrection();
    updateSummary();
  };
  card.dataset.object = object.id;
  card.querySelector(".thumbnail").append(
    object.thumbnail ? Object.assign(new Image(), {src: object.thumbnail, alt: object.detectedLabel}) : "No thumbnail");
  card.querySelector("b").textContent = object.routes.join("; ");
  card.querySelector("small").textContent = [
    [`${object.detectedLabel}, confidence ${object.confidence.toFixed(2)}`, object.speed].filter(Boolean).join(", "),
    [object.camera, object.time].filter(Boolean).join(", "),
    object.thumbnail ? "" : `${object.file} at ${object.offset}`,
    object.id,
  ].filter(Boolean).join("\n");
  card.title = `${object.file} at ${object.offset}`;
  select.append(...[...new Set([...data.labels, object.detectedLabel])].map(label => new Option(label)));
  select.onchange = () => setCorrection(getCorrection()[1]);
  button.onclick = () => setCorrection(!getCorrection()[1]);
  showCorrection();
  return card;
}

function showPage(index) {
  pageIndex = index;
  const first = index * PAGE_SIZE, page = matches.slice(first, first + PAGE_SIZE);
  list.replaceChildren(...page.map(createCard));
  const [from, to, total] = [first + 1, first + page.length, matches.length].map(n => n.toLocaleString("en"));
  fields.range.value = page.length ? `${from} to ${to} of ${total}` : "No objects";
  fields.previous.disabled = index === 0;
  fields.next.disabled = first + PAGE_SIZE >= matches.length;
}

function filterObjects() {
  const label = fields.label.value, route = fields.route.value, onlyChanged = fields.changed.checked;
  matches = objects.filter(object => (!label || object.detectedLabel === label)
    && (!route || object.routes.includes(route)) && (!onlyChanged || corrections.has(object.id)));
  showPage(0);
}

function saveCorrections() {
  const rows = [...corrections].map(([id, [label, isRejected]]) => `${id},${label},${isRejected ? "yes" : ""}\r\n`);
  const url = URL.createObjectURL(new Blob(["object,class,rejected\r\n", ...rows], {type: "text/csv"}));
  Object.assign(document.createElement("a"), {href: url, download: "corrections.csv"}).click();
  hasUnsavedChanges = false;
  updateSummary();
}

for (const [field, values] of [
  [fields.label, objects.map(object => object.detectedLabel)],
  [fields.route, objects.flatMap(object => object.routes)],
]) {
  field.append(new Option("All", ""), ...[...new Set(values)].sort().map(value => new Option(value, value)));
}
form.oninput = filterObjects;
form.onsubmit = event => event.preventDefault();
fields.previous.onclick = () => { showPage(pageIndex - 1); list.scrollIntoView(); };
fields.next.onclick = () => { showPage(pageIndex + 1); list.scrollIntoView(); };
fields.save.onclick = saveCorrections;
addEventListener("beforeunload", event => { if (hasUnsavedChanges) event.preventDefault(); });
showPage(0);
updateSummary();
