// The queue of questions, whichever way the answers are kept.

const store = data.images ? sentAnswers() : servedAnswers();
const DOUBLE_CLICK = 400; // milliseconds
const PAN = 80; // pixels

let state = { answers: [], next: null, total: 0 };
let at = null; // the place on show, or null at the end
let busy = true;
let lastClick = -Infinity;
const undone = []; // [place, earlier answer]

function classes() {
  const known = new Set([...data.classes.map(({ name }) => name), data.none, SKIPPED, null]);
  const added = [...new Set(state.answers)].filter((name) => !known.has(name));
  return [...data.classes, ...added.map((name) => ({ name, text: name, examples: [] }))];
}

// As a class or the word for none spells it. Any other name is a new class.
function spelling(typed) {
  const names = [...classes().map(({ name }) => name), data.none];
  return names.find((name) => name === typed) ?? names.find((name) => folded(name) === folded(typed)) ?? typed.trim();
}

function answerText(answer) {
  const words = new Map([[null, "not chosen yet"], [SKIPPED, "skipped"], [data.none, "None of these"]]);
  return words.get(answer) ?? data.classes.find(({ name }) => name === answer)?.text ?? answer;
}

// Drawing

function draw() {
  const { answers, total, accuracy, pays } = state;
  const [answer, labelled] = [answers[at] ?? null, answers.filter(Boolean).length];
  const position = at === null ? "Finished" : `Image ${at + 1} of ${total}`;
  $("position").textContent = $("image").alt = position;
  $("count").textContent = `${labelled} labelled`;
  Object.assign($("progress"), { max: total || 1, value: answers.filter((each) => each !== null).length });
  const reach = Math.min(99, Math.round(100 * accuracy));
  const estimate = accuracy ? `Estimated accuracy: up to ${reach}%, if the model learns it all. ` : "";
  const enough = pays === false && at !== null;
  $("estimate").textContent = estimate + (enough ? "More labels gain little, but make the measurement surer." : "");
  [$("frame").hidden, $("end").hidden] = [at === null, at !== null];
  $("current").textContent = at === null ? "–" : answerText(answer);
  $("current").classList.toggle("given", Boolean(answer));
  $("none").setAttribute("aria-pressed", answer === data.none);
  $("skip-text").textContent = answer ? "Next" : "Skip";
  picker.draw(classes(), answer, choose);
  // Buttons are greyed and never hidden, so that none moves under the pointer.
  for (const button of $("question").querySelectorAll("button")) button.setAttribute("aria-disabled", at === null);
  $("back").setAttribute("aria-disabled", at === 0 || !answers.length);
  $("undo").setAttribute("aria-disabled", !undone.length);
  $("spoken").textContent = `${position}. ${at === null ? $("end").textContent : `Label: ${answerText(answer)}.`}`;
}

function picture(place) {
  return element("img", { src: store.addresses(place)[0], alt: `Image ${place + 1}`, loading: "lazy" });
}

function showGrid() {
  const tile = (answer, place) => {
    const kind = answer ? "" : "open";
    const made = element("button", { class: kind }, picture(place), wrappable(answerText(answer)));
    made.onclick = () => {
      $("grid").close();
      act(() => go(place));
    };
    return made;
  };
  $("tiles").replaceChildren(...state.answers.map(tile));
  $("grid").showModal();
}

function showGuide() {
  const section = ({ name, text, description, examples }) => {
    const own = state.answers.flatMap((answer, place) => (answer === name ? [place] : []));
    const pictures = [...examples.map((src) => element("img", { src, alt: "" })), ...own.slice(0, 4).map(picture)];
    if (picker.search && !description && !pictures.length) return [];
    const about = description || (pictures.length ? "" : "No example yet.");
    return [element("h3", {}, wrappable(text)), element("p", {}, about), element("div", {}, ...pictures)];
  };
  $("examples").replaceChildren(...classes().flatMap(section));
  $("guide").showModal();
}

// Actions

// One at a time, and none before the image is on show, so that no image is labelled unseen.
async function act(action, event) {
  const clicked = event?.detail > 0;
  if (clicked) event.currentTarget.blur(); // or Space would press it again
  if (busy || (clicked && event.timeStamp - lastClick < DOUBLE_CLICK)) return;
  if (clicked) lastClick = event.timeStamp;
  document.body.setAttribute("aria-busy", (busy = true));
  try {
    say("");
    await action();
  } catch ({ message }) {
    say(message);
  }
  document.body.setAttribute("aria-busy", (busy = false));
}

async function go(place) {
  at = place;
  if (at !== null) await viewer.show(...store.addresses(at));
  draw();
  // On a touch screen the keyboard would cover the image.
  if (!matchMedia("(pointer: coarse)").matches) picker.search?.focus({ preventScroll: true });
}

async function answer(label) {
  if (at === null) return;
  const earlier = state.answers[at];
  state = await store.answer(at, label);
  undone.push([at, earlier]);
  await go(state.next);
}

const choose = (label, event) => act(() => answer(label), event);

function skip() {
  if (at === null) return;
  return state.answers[at] === null ? answer(SKIPPED) : go(at + 1 < state.answers.length ? at + 1 : state.next);
}

function back() {
  const place = (at ?? state.answers.length) - 1;
  return place >= 0 && go(place);
}

async function undo() {
  if (!undone.length) return;
  const [place, earlier] = undone.at(-1);
  state = await store.answer(place, earlier);
  undone.pop();
  await go(place);
}

function add() {
  const name = at !== null && prompt("The name of the class that this image shows:")?.trim();
  return name && answer(spelling(name));
}

const none = () => answer(data.none);
const clear = () => state.answers[at] && answer(SKIPPED);
const finish = () => store.finish();

// Keys

const acting = (action) => () => act(action);
const shortcuts = new Map([
  ["arrowleft", acting(back)],
  ["arrowright", acting(skip)],
  ["delete", acting(clear)],
  [$("none").getAttribute("aria-keyshortcuts").toLowerCase(), acting(none)],
  ["+", viewer.closer],
  ["escape", () => [viewer.fit(), draw()]],
  ...data.keys.map((key, index) => [key, () => choose(data.classes[index].name)]),
]);
const withControl = new Map([["z", acting(undo)], ...(data.images ? [["s", acting(finish)]] : [])]);
const pans = { ArrowLeft: [PAN, 0], ArrowRight: [-PAN, 0], ArrowUp: [0, PAN], ArrowDown: [0, -PAN] };

function actionOf(event) {
  const key = event.key.toLowerCase();
  if (event.altKey) return null;
  if (event.ctrlKey || event.metaKey) return withControl.get(key);
  if (event.shiftKey && event.key in pans) return () => viewer.pan(...pans[event.key]);
  const own = event.target === picker.search ? picker.action(key) : undefined;
  return own === undefined ? shortcuts.get(key) : own;
}

document.onkeydown = (event) => {
  if (!event.key || event.isComposing || $("work").hidden || document.querySelector("dialog[open]")) return;
  const action = actionOf(event);
  // A key held a moment too long must not label images that nobody has seen.
  const held = event.repeat && !event.shiftKey && !/^Arrow(Up|Down)$/.test(event.key);
  if (action || (held && event.key === "Enter")) event.preventDefault();
  if (action && !held) action();
  const typing = /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (!action && typing) picker.search?.focus();
};

// Start

for (const [id, action] of Object.entries({ back, skip, none, undo, add, finish })) {
  $(id)?.addEventListener("click", (event) => act(action, event));
}
$("zoom").onclick = viewer.closer;
$("show-grid").onclick = showGrid;
$("show-guide").onclick = showGuide;
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector(".close").onclick = () => dialog.close();
}
$("load")?.addEventListener("click", () => $("file").click());
$("file")?.addEventListener("change", ({ target }) =>
  act(async () => {
    const [file] = target.files;
    target.value = "";
    state = await store.load(file, spelling);
    await go(state.next);
  }),
);

// Another tab may have answered meanwhile. An answer then replaces its answer, and adds none.
async function refresh() {
  const open = at === null || state.answers[at] === null;
  const now = await store.state();
  if (busy || JSON.stringify(now.answers) === JSON.stringify(state.answers)) return;
  state = now;
  await act(() => go(open ? state.next : at));
}
window.onstorage = window.onfocus = () => $("work").hidden || refresh().catch(() => {});

busy = false;
act(async () => {
  state = await store.state();
  await go(state.next);
});
