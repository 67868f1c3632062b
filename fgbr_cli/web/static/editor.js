/* Draws and edits the draft scene. Counts, the metre grid and validation come from the server. */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const DRAG_THRESHOLD = 5, CLOSE_RADIUS = 10;  // screen pixels
const NAME_PREFIXES = {lines: "line", zones: "zone", ignored: "region"};
const POLYGON_HINT = "Click each corner. To finish, click the first corner, double-click or press Enter. Escape cancels.";
const HINTS = {
  select: "Drag a shape or a corner. Drag the middle of a selected edge to add a corner; right-click a corner to remove it. Delete removes the selection.",
  lines: "Drag across the path of the traffic, or click both ends.",
  zones: POLYGON_HINT,
  ignored: POLYGON_HINT,
  calibration: "Click four or more points on the ground, then type the position of each on the right.",
};

const getElement = selector => document.querySelector(selector);
const canvas = getElement("#canvas");
const scene = await (await fetch("scene")).json();
const [frameWidth, frameHeight] = scene.size;
const undoStack = [];
let draft = scene.draft;
let savedSnapshot = JSON.stringify(draft), committedSnapshot = savedSnapshot;
let tool = "select";
let selection = null;  // a shape of the draft, or the index of a calibration point
let pendingPoints = [], cursorPoint = null, drag = null;
let preview = null, previewSnapshot = null, isPreviewRunning = false;
let results = new WeakMap();  // by shape

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const getPixelSize = () => 1 / canvas.getScreenCTM().a;  // frame pixels in one screen pixel
const getScreenDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) / getPixelSize();
const getCenter = points => [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
const toPathData = polylines => polylines.map(points => `M${points.join("L")}`).join("");

function getFramePoint(event) {
  const {x, y} = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
  return [clamp(Math.round(x), 0, frameWidth), clamp(Math.round(y), 0, frameHeight)];
}

/* Server requests */

async function postDraft(resource, snapshot) {
  try {
    return await (await fetch(resource, {method: "POST", body: snapshot})).json();
  } catch {
    return {error: "fgbr scene is no longer running, so nothing can be counted or saved."};
  }
}

/* One request runs at a time, and only the latest draft follows it. */
async function updatePreview() {
  if (isPreviewRunning) return;
  isPreviewRunning = true;
  document.body.ariaBusy = "true";
  while (previewSnapshot !== JSON.stringify(draft)) {
    const shapes = [...draft.shapes];
    previewSnapshot = JSON.stringify(draft);
    const response = await postDraft("preview", previewSnapshot);
    getElement("#error").textContent = response.error ?? "";
    document.body.classList.toggle("stale", Boolean(response.error));
    if (!response.error) {
      preview = response;
      results = new WeakMap(shapes.map((shape, index) => [shape, response.shapes[index]]));
    }
    renderResults();
    renderShapes();
  }
  isPreviewRunning = false;
  document.body.ariaBusy = "false";
}

async function saveDraft() {
  commitEdit();
  const snapshot = JSON.stringify(draft), response = await postDraft("save", snapshot);
  getElement("#error").textContent = response.error ? `Not saved: ${response.error}` : "";
  if (!response.error) savedSnapshot = snapshot;
  renderStatus("Saved");
}

/* Edits */

function commitEdit() {
  const snapshot = JSON.stringify(draft);
  if (snapshot !== committedSnapshot) undoStack.push(committedSnapshot);
  committedSnapshot = snapshot;
  renderStatus();
  updatePreview();
}

function commitAndRender() {
  commitEdit();
  renderPanel();
  renderShapes();
}

function undoEdit() {
  commitEdit();
  if (!undoStack.length) return;
  draft = JSON.parse(committedSnapshot = undoStack.pop());
  selection = previewSnapshot = null;
  commitAndRender();
}

function selectTool(name) {
  tool = name;
  pendingPoints = [];
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === name;
  getElement("#hint").textContent = HINTS[name];
  canvas.classList.toggle("drawing", name !== "select");
  renderShapes();
}

function setSelection(value) {
  selection = value;
  for (const item of document.querySelectorAll(".item")) item.classList.toggle("selected", item.subject === value);
  renderShapes();
}

function finishShape() {
  if (pendingPoints.length < (tool === "lines" ? 2 : 3)) return;
  let number = 1;
  while (draft.shapes.some(shape => shape.name === `${NAME_PREFIXES[tool]}${number}`)) number++;
  selection = {kind: tool, name: `${NAME_PREFIXES[tool]}${number}`, points: pendingPoints, directions: ["", ""], original_name: null};
  draft.shapes.push(selection);
  selectTool("select");
  commitAndRender();
  getElement(".item.selected input").select();
}

function deleteSubject(subject) {
  if (typeof subject === "number") {
    draft.calibration.image_points.splice(subject, 1);
    draft.calibration.world_points.splice(subject, 1);
  } else {
    draft.shapes = draft.shapes.filter(shape => shape !== subject);
  }
  selection = null;
  commitAndRender();
}

/* The canvas */

function createLabel([x, y], text, className = "", anchor = "middle") {
  const size = 14 * getPixelSize(), width = 0.6 * size * text.length;
  const left = x - width * {start: 0, middle: 0.5, end: 1}[anchor];
  return createSvgElement("text", {
    x: x + clamp(left, 0, frameWidth - width) - left, y: clamp(y, size, frameHeight - size), class: className,
    "font-size": size, "stroke-width": size / 4, "text-anchor": anchor,
  }, text);
}

function createHandle([cx, cy], className, radius, target) {
  const handle = createSvgElement("circle", {cx, cy, r: radius * getPixelSize(), class: className});
  return Object.assign(handle, {target});
}

/* The unit vectors toward the right and the left of one who walks along the line. */
function getLineNormals([[x1, y1], [x2, y2]]) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1;
  return [1, -1].map(sign => [sign * (y1 - y2) / length, sign * (x2 - x1) / length]);
}

function createDirectionArrows(shape) {
  const [x, y] = getCenter(shape.points), unit = getPixelSize();
  return getLineNormals(shape.points).flatMap(([nx, ny], side) => {
    const getPoint = (along, across = 0) => [x + unit * (nx * along - ny * across), y + unit * (ny * along + nx * across)];
    const d = toPathData([[getPoint(0), getPoint(24)], [getPoint(17, -6), getPoint(24), getPoint(17, 6)]]);
    const result = results.get(shape)?.[side], anchor = nx > 0.5 ? "start" : nx < -0.5 ? "end" : "middle";
    return [createSvgElement("path", {d, class: "arrow"}), createLabel(getPoint(34), result ? `${result.name}: ${result.count}` : "", "", anchor)];
  });
}

function createShapeGroup(shape) {
  const {points, kind} = shape, isSelected = shape === selection, isLine = kind === "lines";
  const group = createSvgElement("g", {class: `${kind}${isSelected ? " selected" : ""}`});
  for (const className of ["hit", "outline"]) {
    group.append(Object.assign(createSvgElement("polygon", {points: points.join(" "), class: className}), {target: {subject: shape, points}}));
  }
  const [topX, topY] = points.reduce((top, point) => point[1] < top[1] ? point : top);
  group.append(
    ...(isLine ? createDirectionArrows(shape) : []),
    createLabel(isLine ? [topX, topY - 16 * getPixelSize()] : getCenter(points), shape.name, "name"),
  );
  points.forEach((point, index) => {
    if (isSelected && !isLine) {
      const midpoint = getCenter([point, points[(index + 1) % points.length]]);
      group.append(createHandle(midpoint, "midpoint", 4.5, {subject: shape, points, index: index + 1, isNew: true}));
    }
    group.append(createHandle(point, "vertex", 6, {subject: shape, points, index}));
  });
  return group;
}

function renderShapes() {
  const order = shape => shape === selection ? 2 : shape.kind === "lines" ? 1 : 0;
  const groups = draft.shapes.toSorted((a, b) => order(a) - order(b)).map(createShapeGroup);
  const points = draft.calibration.image_points, offset = 14 * getPixelSize();
  groups.push(createSvgElement("g", {class: "calibration"}, ...points.flatMap(([x, y], index) => [
    createHandle([x, y], `vertex${selection === index ? " selected" : ""}`, 6, {subject: index, points, index}),
    createLabel([x + offset, y - offset], `${index + 1}`, "name"),
  ])));
  if (pendingPoints.length) {
    groups.push(createSvgElement("g", {class: tool},
      createSvgElement("polyline", {points: [...pendingPoints, cursorPoint].join(" "), class: "outline"}),
      ...pendingPoints.map(point => createHandle(point, "vertex", 5))));
  }
  getElement("#shapes").replaceChildren(...groups);
}

function addPendingPoint(point) {
  const isNear = other => getScreenDistance(point, other) < CLOSE_RADIUS;
  if (pendingPoints.length >= 3 && (isNear(pendingPoints[0]) || isNear(pendingPoints.at(-1)))) {
    finishShape();
  } else if (!pendingPoints.length || !isNear(pendingPoints.at(-1))) {
    pendingPoints.push(point);
    if (tool === "lines") finishShape();
    renderShapes();
  }
}

function moveDragTarget(point) {
  const {points, index, startPoint, startPoints} = drag;
  if (!drag.hasMoved && getScreenDistance(point, startPoint) < DRAG_THRESHOLD) return;
  if (!drag.hasMoved && drag.isNew) points.splice(index, 0, point);
  drag.hasMoved = true;
  if (index !== undefined) {
    points[index] = point;
  } else {
    const [dx, dy] = scene.size.map((limit, axis) => {
      const values = startPoints.map(start => start[axis]);
      return clamp(point[axis] - startPoint[axis], -Math.min(...values), limit - Math.max(...values));
    });
    startPoints.forEach(([x, y], pointIndex) => { points[pointIndex] = [x + dx, y + dy]; });
  }
  renderShapes();
  updatePreview();
}

canvas.onpointerdown = event => {
  const point = cursorPoint = getFramePoint(event), {target} = event.target;
  if (event.button === 2 && target?.index !== undefined && !target.isNew) {
    if (typeof target.subject === "number") return deleteSubject(target.subject);
    if (target.points.length > 3) target.points.splice(target.index, 1);
    return commitAndRender();
  }
  if (event.button !== 0) return;
  event.preventDefault();
  canvas.focus();
  canvas.setPointerCapture(event.pointerId);
  if (tool === "select") {
    drag = target ? {...target, startPoint: point, startPoints: [...target.points]} : null;
    setSelection(target?.subject ?? null);
  } else if (tool === "calibration") {
    selection = draft.calibration.image_points.push(point) - 1;
    draft.calibration.world_points.push([null, null]);
    commitAndRender();
  } else {
    addPendingPoint(point);
  }
};
canvas.onpointermove = event => {
  cursorPoint = getFramePoint(event);
  if (drag) moveDragTarget(cursorPoint);
  else if (pendingPoints.length) renderShapes();
};
canvas.onpointerup = canvas.onpointercancel = event => {
  if (drag) commitEdit();
  else if (tool === "lines" && pendingPoints.length && event.type === "pointerup") addPendingPoint(getFramePoint(event));
  drag = null;
};
canvas.oncontextmenu = event => event.preventDefault();

/* The side panel */

function createInput(value, ariaLabel, setValue, properties = {maxLength: 80}) {
  const oninput = event => {
    setValue(event.target);
    renderShapes();
    renderStatus();
    updatePreview();
  };
  return createElement("input", {...properties, value: value ?? "", ariaLabel, oninput, onchange: commitEdit});
}

function createItem(subject, fields, ...rows) {
  const deleteButton = createElement("button", {ariaLabel: "Delete", title: "Delete", onclick: () => deleteSubject(subject)}, "×");
  const item = createElement("div", {className: `item${subject === selection ? " selected" : ""}`, subject},
    createElement("div", {className: "row"}, ...fields, deleteButton), ...rows);
  item.addEventListener("focusin", () => setSelection(subject));
  return item;
}

function createShapeItem(shape) {
  const nameInput = createInput(shape.name, "Name", input => { shape.name = input.value.trim(); });
  const directionRows = shape.kind !== "lines" ? [] : shape.directions.map((name, side) => createElement("div", {className: "row direction"},
    createElement("span"),
    createInput(name, "Direction", input => { shape.directions[side] = input.value.trim(); }),
    createElement("output")));
  return createItem(shape, shape.kind === "zones" ? [nameInput, createElement("output")] : [nameInput], ...directionRows);
}

function createCalibrationItem(point, index) {
  const names = draft.calibration.is_geographic ? ["latitude", "longitude"] : ["x", "y"];
  return createItem(index, [createElement("b", {}, `${index + 1}`), ...names.map((name, axis) => createInput(
    point[axis], `Point ${index + 1} ${name}`,
    input => { point[axis] = Number.isFinite(input.valueAsNumber) ? input.valueAsNumber : null; },
    {type: "number", step: "any", placeholder: name}))]);
}

function renderPanel() {
  for (const kind of Object.keys(NAME_PREFIXES)) {
    const items = draft.shapes.filter(shape => shape.kind === kind).map(createShapeItem);
    getElement(`#${kind} div`).replaceChildren(...items);
    getElement(`#${kind}`).hidden = !items.length;
  }
  getElement("#calibration div").replaceChildren(...draft.calibration.world_points.map(createCalibrationItem));
  getElement("#calibration").hidden = !draft.calibration.image_points.length;
  getElement("#coordinates").value = draft.calibration.is_geographic ? "degrees" : "metres";
  renderResults();
}

/* Updates only the outputs, so that an input keeps its focus. */
function renderResults() {
  for (const item of document.querySelectorAll("#lines .item, #zones .item")) {
    const shape = item.subject, shapeResults = results.get(shape) ?? [];
    item.querySelectorAll("output").forEach((output, side) => {
      const result = shapeResults[side];
      output.value = result?.count ?? "";
      output.title = result?.classes ?? "";
      if (shape.kind !== "lines" || !result) return;
      const [nx, ny] = getLineNormals(shape.points)[side];
      output.parentElement.firstChild.textContent = "→↘↓↙←↖↑↗".at(Math.round(Math.atan2(ny, nx) / (Math.PI / 4)));
      output.previousSibling.placeholder = result.name;
    });
  }
  const rows = (preview?.movements ?? []).map(({name, count, classes}) => createElement("tr", {title: classes},
    createElement("td", {}, name), createElement("td", {}, `${count}`)));
  getElement("#movements table").replaceChildren(...rows);
  getElement("#movements").hidden = !rows.length;
  getElement("#grid").setAttribute("d", toPathData(preview?.grid ?? []));
  getElement("#calibration-status").textContent = preview?.calibration_status ?? "";
}

function renderStatus(savedText = "") {
  getElement("#status").value = JSON.stringify(draft) === savedSnapshot ? savedText : "Unsaved changes";
  getElement("#undo").disabled = !undoStack.length;
}

/* Start-up */

for (const button of document.querySelectorAll("[data-tool]")) {
  button.onclick = () => { selectTool(button.dataset.tool); canvas.focus(); };
}
getElement("#save").onclick = saveDraft;
getElement("#undo").onclick = undoEdit;
getElement("#show-trajectories").onchange = event => getElement("#trajectories").toggleAttribute("hidden", !event.target.checked);
getElement("#coordinates").onchange = event => {
  draft.calibration.is_geographic = event.target.value === "degrees";
  commitAndRender();
};
addEventListener("keydown", event => {
  const shortcut = event.ctrlKey || event.metaKey ? event.key.toLowerCase() : "";
  if (shortcut === "s") {
    event.preventDefault();
    saveDraft();
  } else if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Enter" || event.key === "Escape") canvas.focus();
  } else if (shortcut === "z") {
    undoEdit();
  } else if (event.key === "Escape") {
    selectTool("select");
  } else if (event.key === "Enter") {
    finishShape();
  } else if (event.key === "Delete" || event.key === "Backspace") {
    if (pendingPoints.pop()) renderShapes();
    else if (selection !== null) deleteSubject(selection);
  }
});
addEventListener("beforeunload", event => { if (JSON.stringify(draft) !== savedSnapshot) event.preventDefault(); });
addEventListener("resize", renderShapes);

document.title = getElement("#file").textContent = scene.title;
getElement("#sample").textContent = scene.sample_description;
canvas.setAttribute("viewBox", `0 0 ${frameWidth} ${frameHeight}`);
for (const element of document.querySelectorAll("#background, #frame")) {
  element.setAttribute("width", frameWidth);
  element.setAttribute("height", frameHeight);
}
/* The hue shows the direction of travel. */
getElement("#trajectories").append(...scene.trajectories.map(points => {
  const hue = Math.atan2(points.at(-1)[1] - points[0][1], points.at(-1)[0] - points[0][0]) * 180 / Math.PI;
  return createSvgElement("path", {d: toPathData([points]), stroke: `hsl(${hue} 100% 55%)`});
}));
selectTool("select");
commitAndRender();
