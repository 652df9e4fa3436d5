// One trial, as a jsPsych plugin. Prices, pay and waits are looked up, never worked out.
"use strict";

const KEYS = { f: "left", arrowleft: "left", j: "right", arrowright: "right", " ": "more" };
const SURENESS = ["A guess", "Unsure", "Fairly sure", "Certain"];
const COMPLEX = jsPsychModule.ParameterType.COMPLEX;

class TrialPlugin {
  static info = {
    name: "hetevidence-trial",
    version: "1.0.0",
    parameters: { context: { type: COMPLEX } },
    data: {},
  };

  constructor(jsPsych) {
    this.api = jsPsych.pluginAPI;
  }

  async trial(display, { context }) {
    Object.assign(this, context, { display, rules: STUDY.conditions[context.planned.condition] });
    const { log, planned, rules } = this;
    const restarted = log.recall("begun") === planned.trial;
    log.keep("begun", planned.trial);
    const absences = this.focus.losses;

    const result = await this.sampleAndChoose();
    const target = "AB".indexOf(planned.targets[Math.min(result.samples, planned.targets.length - 1)]);
    const choice = result.response === null ? 2 : sideAt(result.response);
    const wait = rules.waits?.[result.samples][Number(choice !== target)];
    const record = {
      trial: planned.trial,
      block: planned.block,
      ...result,
      cost: rules.paid[result.samples],
      points: rules.pay[choice][target] - rules.paid[result.samples],
      seconds: result.rt + (wait ?? 0),
      restarted,
      lost_focus: this.focus.losses > absences,
      group: this.group,
    };
    // A reload during the rating must neither lose the choice nor allow another.
    log.keep("unrated", record);
    if (STUDY.confidence && result.response) record.confidence = await this.rate();
    log.add(`trial-${planned.trial}`, record);
    this.showFeedback(record, choice === target, target);
    await new Promise((resolve) => this.api.setTimeout(resolve, 1000 * (wait ?? STUDY.feedback_seconds)));
  }

  draw(samples, stage, ...below) {
    const { rules, log } = this;
    const entry = (label, value) => html("span", {}, label, html("b", {}, value));
    const left = rules.deadline === null ? null : Math.max(rules.deadline - samples, 0);
    const charged = rules.price.some(Boolean);
    const status = html(
      "div",
      { class: "status" },
      entry(...this.progress()),
      left !== null && entry("Clues left", left),
      charged && entry("Next clue", left === 0 && rules.timesOut ? "none" : points(rules.price[samples])),
      charged && entry("Spent this round", number(rules.paid[samples])),
      entry(log.partial ? "Score in this browser" : "Score", STUDY.feedback ? number(log.score) : "hidden"),
    );
    this.display.replaceChildren(html("div", { class: "card" }, status, html("div", { class: "stage" }, stage), ...below));
    this.display.closest("#study").focus(); // a button that was clicked is gone, and took the keys with it
  }

  listen(keys, heard) {
    this.api.getKeyboardResponse({
      callback_function: ({ key }) => heard(key.toLowerCase()),
      valid_responses: keys,
      persist: true,
    });
  }

  sampleAndChoose() {
    const { rules, planned } = this;
    const began = performance.now();
    const seconds = () => (performance.now() - began) / 1000;
    const isTimed = rules.sampleSeconds !== null;
    // A blink tells a repeated stimulus from one that stayed.
    const blink = rules.picture === "tokens" ? 0 : Math.min(0.07, (rules.sampleSeconds ?? 1) / 5);
    // When each sample reached the screen, and how long after it was due or asked for.
    const [shown, onsets, delays] = [[], [], []];
    let [ranOut, timer, over] = [false, null, false];

    return new Promise((resolve) => {
      const end = (response) => {
        over = true;
        clearTimeout(timer);
        this.api.cancelAllKeyboardResponses();
        resolve({ response, samples: shown.length, shown, rt: seconds(), onsets, delays, ran_out: ranOut });
      };
      const atDeadline = () => rules.deadline !== null && shown.length >= rules.deadline;
      const isOpen = (action) =>
        action === "more" ? !isTimed && !atDeadline() && !ranOut : shown.length >= rules.fewest;
      const act = (action) => {
        if (over || !isOpen(action)) return;
        if (action === "more") sample(seconds());
        else end(action);
      };
      const sample = (due) => {
        if (shown.length === planned.stimuli.length) {
          if (rules.timesOut) return end(null);
          ranOut = true;
        } else {
          shown.push(planned.stimuli[shown.length]);
          requestAnimationFrame(() => {
            if (over) return;
            onsets.push(seconds() + blink);
            delays.push(Math.max(seconds() - due, 0));
          });
        }
        show();
      };
      const button = (action, label, key) => {
        const attributes = { id: action, onclick: () => act(action), ...(isOpen(action) ? {} : { disabled: "" }) };
        return html("button", attributes, label, html("small", {}, key));
      };
      const show = () => {
        const latest = latestPicture(shown, rules);
        if (shown.length && !ranOut) latest.style.animation = `appear ${blink}s steps(1)`;
        const keeps = STUDY.keep_shown && rules.picture !== "tokens";
        const earlier = keeps && html("div", { class: "history" }, shown.map((each) => latestPicture([each], rules)));
        const mustChoose = ranOut || (atDeadline() && !isTimed);
        const controls = html(
          "div",
          { class: "controls" },
          button("left", "Left", "F or ←"),
          isTimed ? html("span") : button("more", "Another clue", "Space"),
          button("right", "Right", "J or →"),
        );
        const prompt = html("p", { class: "soft" }, mustChoose ? "No more clues. Please choose." : "\u00a0");
        this.draw(shown.length, [latest, prompt], earlier, controls, legend(rules));
        // Each is due by the trial's own clock, so that delays do not add up.
        const due = (shown.length + 1) * rules.sampleSeconds;
        if (isTimed && !ranOut) timer = setTimeout(() => sample(due), 1000 * (due - seconds()));
      };
      this.listen(Object.keys(KEYS), (key) => act(KEYS[key]));
      show();
    });
  }

  rate() {
    return new Promise((resolve) => {
      const answer = (level) => {
        this.api.cancelAllKeyboardResponses();
        resolve(level);
      };
      const buttons = SURENESS.map((label, index) =>
        html("button", { id: `sure-${index + 1}`, onclick: () => answer(index + 1) }, label, html("small", {}, index + 1)),
      );
      const question = html("div", { class: "stage" }, html("h1", {}, "How sure are you?"));
      this.display.replaceChildren(html("div", { class: "card" }, question, html("div", { class: "buttons" }, buttons)));
      this.listen(["1", "2", "3", "4"], (key) => answer(Number(key)));
    });
  }

  showFeedback(record, isRight, target) {
    const verdict = record.response === null ? "Too late" : isRight ? "✓ Correct" : "✗ Wrong";
    const details = [
      `It was the ${placeOf(target)}-hand side.`,
      `${record.points < 0 ? "You lose" : "You win"} ${points(Math.abs(record.points))}` +
        (record.cost ? `, after ${number(record.cost)} for clues.` : "."),
    ];
    const isTold = STUDY.feedback || record.block === 0;
    const stage = isTold ? [html("h1", { id: "feedback" }, verdict), ...paragraphs(details)] : html("p", { id: "feedback" }, "Next round…");
    const room = html("div", { style: "visibility: hidden" }, html("div", { class: "controls" }, html("button", {}, "-", html("small", {}, "-"))), legend(this.rules));
    this.draw(record.samples, stage, room);
  }
}
