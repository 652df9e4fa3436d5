// The lab's own questions, through jsPsych's survey plugins. Those take markup, so text is escaped.
"use strict";

const MOST_ON_A_PAGE = 8;
const escaped = (text) => text.replace(/[&<>"']/g, (letter) => `&#${letter.charCodeAt(0)};`);
const PLUGIN_FOR = { scale: "jsPsychSurveyLikert", choice: "jsPsychSurveyMultiChoice", number: "jsPsychSurveyText", text: "jsPsychSurveyText" };

// The browser's own messages would be in its language, and not in the study's.
function prepareFields(questions) {
  const form = document.querySelector("#study form");
  form.classList.add("card");
  questions.forEach(({ kind, low, high }, index) => {
    const field = form.querySelector(`#input-${index}`);
    if (kind === "text") field.maxLength = 2000;
    if (kind !== "number") return;
    Object.assign(field, { type: "number", step: "any", min: low, max: high });
    field.dataset.advice = say("need_number", { low: number(low), high: number(high) });
  });
  const clear = () => [...form.elements].forEach((field) => field.setCustomValidity(""));
  form.addEventListener("input", clear);
  form.addEventListener("invalid", ({ target }) => target.setCustomValidity(target.dataset.advice ?? say("need_answer")), true);
  window.scrollTo(0, 0);
}

// A scale or a choice is answered by its option's number, from 1.
function answerTo({ kind }, index, { response, response_index: chosen }) {
  const given = response[`q${index}`];
  if (given === "") return null;
  return { scale: () => given + 1, choice: () => chosen[index] + 1, number: () => Number(given), text: () => given }[kind]();
}

// A trial for jsPsych and its step's name, for each run of questions that one plugin can ask.
function questionPages(when, log) {
  const pages = [];
  for (const question of STUDY.questions.filter((each) => each.when === when)) {
    const last = pages[pages.length - 1];
    if (last?.length < MOST_ON_A_PAGE && PLUGIN_FOR[last[0].kind] === PLUGIN_FOR[question.kind]) last.push(question);
    else pages.push([question]);
  }
  return pages.map((questions, page) => {
    const step = `questions-${when}-${page + 1}`;
    const asked = questions.map(({ kind, text, required, options = [] }, index) => ({
      name: `q${index}`,
      prompt: escaped(text),
      required,
      ...{ scale: { labels: options.map(escaped) }, choice: { options: options.map(escaped) }, text: { rows: 3 } }[kind],
    }));
    const answers = (data) => Object.fromEntries(questions.map((each, index) => [each.name, answerTo(each, index, data)]));
    const trial = {
      type: window[PLUGIN_FOR[questions[0].kind]],
      questions: asked,
      button_label: escaped(say("next")),
      on_load: () => prepareFields(questions),
      on_finish: (data) => log.add(step, { answers: answers(data) }),
    };
    return [step, trial];
  });
}
