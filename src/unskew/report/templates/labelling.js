"use strict";

const sheet = JSON.parse(document.body.dataset.sheet);
const { rows, questions } = sheet;
const BLANK = -1;
const END = rows.length; // the position after the last image, where the page says what to do next

const byId = (id) => document.getElementById(id);
const fieldsets = [...document.querySelectorAll("fieldset")];
const choices = fieldsets.map((fieldset) => [...fieldset.querySelectorAll("button")]);
const thumbnails = [...document.querySelectorAll("#all button")];
const meanings = new Map(questions.flatMap(({ keys }, question) => keys.map((key, value) => [key, [question, value]])));
const keyLength = questions[0].keys[0].length;

const givenAnswers = (image) => questions.map(({ known }) => known[image]);
// `answers` holds, for each image, the index of a value for each question.
let state = { answers: rows.map((_, image) => givenAnswers(image)), at: 0, saved: false };
let typed = "";
let forgetful = false;
const earlier = []; // for Undo: an image, and the answers that it had

// A browser may refuse storage to a local page. Labelling then goes on, under a warning.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    forgetful = true;
  }
}

function restore() {
  withStorage((storage) => (state = JSON.parse(storage.getItem(sheet.id)) ?? state));
  draw();
}

function goTo(position) {
  state.at = Math.max(0, Math.min(END, position));
  typed = "";
  withStorage((storage) => storage.setItem(sheet.id, JSON.stringify(state)));
  draw();
}

function change(answers, thenAt) {
  earlier.push([state.at, state.answers[state.at]]);
  state.answers[state.at] = answers;
  state.saved = false;
  goTo(thenAt);
}

// The answer that completes an image moves on. A correction stays, so that the person sees it and can make another.
function answer(question, value) {
  if (state.at === END || questions[question].known[state.at] !== BLANK) return;
  const before = state.answers[state.at];
  const after = before.map((old, index) => (index === question ? value : old));
  change(after, state.at + Number(before.includes(BLANK) && !after.includes(BLANK)));
}

function clear() {
  if (state.at < END) change(givenAnswers(state.at), state.at);
}

function undo() {
  if (typed || !earlier.length) return goTo(state.at);
  const [image, answers] = earlier.pop();
  state.answers[image] = answers;
  state.saved = false;
  goTo(image);
}

function type(character) {
  typed += character;
  if (typed.length === keyLength) {
    const meaning = meanings.get(typed);
    typed = "";
    if (meaning) answer(...meaning);
  }
  draw();
}

function save() {
  const filled = rows.map((row, image) => {
    const labels = questions.map(({ cells }, question) => cells[state.answers[image][question]] ?? "");
    return [row[0], ...labels, ...row.slice(1 + labels.length)];
  });
  const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const lines = [sheet.header, ...filled].map((row) => row.map(quoted).join(",") + "\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  link.download = sheet.name;
  link.click();
  state.saved = true;
  goTo(END);
}

function draw() {
  const { answers, at, saved } = state;
  const labelled = answers.filter(([first]) => first !== BLANK).length;
  const count = `${labelled} of ${END} labelled`;
  byId("progress").textContent = at === END ? count : `Image ${at + 1} · ${count}`;
  byId("outcome").textContent = `${count}, ${saved ? "and saved" : "and not saved yet"}`;
  byId("typed").textContent = typed && `Typed ${typed}…`;
  byId("forgetful").hidden = !forgetful;
  byId("work").hidden = byId("next").disabled = byId("clear").disabled = at === END;
  byId("end").hidden = at < END;
  byId("back").disabled = at === 0;
  byId("undo").disabled = !earlier.length;
  thumbnails.forEach((thumbnail, image) => {
    const names = answers[image].map((value, question) => questions[question].values[value] ?? "–");
    thumbnail.lastElementChild.textContent = names.join(", ");
    thumbnail.classList.toggle("blank", answers[image][0] === BLANK);
    thumbnail.setAttribute("aria-current", image === at);
  });
  if (at < END) drawImage(at);
}

function drawImage(image) {
  const source = thumbnails[image].firstElementChild.getAttribute("src") ?? "";
  if (byId("image").getAttribute("src") !== source) {
    // A new element, since a browser would go on showing the last image until this one has loaded.
    const fresh = Object.assign(new Image(), { id: "image", alt: byId("image").alt, src: source });
    fresh.onerror = () => fresh.isConnected && ([fresh.hidden, byId("absent").hidden] = [true, false]);
    byId("image").replaceWith(fresh);
    byId("absent").hidden = true;
  }
  byId("name").textContent = rows[image][0];
  byId("next").lastElementChild.textContent = state.answers[image][0] === BLANK ? "Skip" : "Next";
  fieldsets.forEach((fieldset, question) => {
    fieldset.disabled = questions[question].known[image] !== BLANK;
    fieldset.querySelector(".given").hidden = !fieldset.disabled;
    choices[question].forEach((button, value) => {
      button.setAttribute("aria-pressed", value === state.answers[image][question]);
    });
  });
}

const actions = { back: () => goTo(state.at - 1), next: () => goTo(state.at + 1), undo, clear, save };
const actionKeys = new Map(Object.entries({ ArrowLeft: "back", ArrowRight: "next", Backspace: "undo", Delete: "clear" }));

function actionFor(event) {
  // On a keyboard without Latin letters or plain digits, the key's place stands for them.
  const place = /^(?:Key|Digit)(.)$/.exec(event.code)?.[1];
  const character = (/^[a-z0-9]$/i.test(event.key) ? event.key : place)?.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return character === "s" && !event.altKey && save;
  return actions[actionKeys.get(event.key)] ?? (character && (() => type(character)));
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action(); // a key that is held down must not label one image after another
});
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
choices.forEach((buttons, question) => buttons.forEach((button, value) => (button.onclick = () => answer(question, value))));
thumbnails.forEach((thumbnail, image) => {
  thumbnail.onclick = () => {
    goTo(image);
    scrollTo(0, 0);
  };
});
addEventListener("storage", restore); // the same page in another tab
addEventListener("beforeunload", (event) => forgetful && earlier.length && !state.saved && event.preventDefault());
restore();
