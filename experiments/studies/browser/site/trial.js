// One trial, as a jsPsych plugin. Prices, pay and waits are looked up, never worked out.
"use strict";

class TrialPlugin {
  static info = { name: "hetevidence-trial", version: "2.0.0", parameters: { context: { type: jsPsychModule.ParameterType.COMPLEX } }, data: {} };

  async trial(display, { context }) {
    Object.assign(this, context, { rules: STUDY.conditions[context.planned.condition] });
    const { log, planned, rules } = this;
    const earlier = log.underWay?.trial === planned.trial ? log.underWay : null;
    this.began = performance.now() - 1000 * (earlier?.rt ?? 0);
    this.clock = { since: this.began, most: Infinity };
    this.layOut(display);
    const ticking = setInterval(() => this.showProgress(), 200);
    try {
      const record = earlier && "response" in earlier ? earlier : this.scored(await this.sampleAndChoose(earlier));
      // A reload during the rating must neither lose the choice nor allow another.
      log.underWay = record;
      this.clock.most = record.rt;
      if (STUDY.confidence && record.response !== null) record.confidence = await this.rate();
      log.add(`trial-${planned.trial}`, record);
      log.underWay = null;
      // The log has the whole trial by now, and the wait is still to come.
      const wait = record.seconds - record.rt;
      this.clock = { since: performance.now(), most: wait, ahead: wait };
      this.showFeedback(record);
      await pause(1000 * (rules.waits ? Math.max(wait, rules.shortestFeedback) : STUDY.feedback_seconds));
    } finally {
      clearInterval(ticking);
    }
  }

  targetAfter(samples) {
    const { targets } = this.planned;
    return "AB".indexOf(targets[Math.min(samples, targets.length - 1)]);
  }

  scored(result) {
    const { rules } = this;
    const [target, choice] = [this.targetAfter(result.samples), result.response === null ? 2 : sideAt(result.response)];
    const cost = rules.paid[result.samples];
    const seconds = result.rt + (rules.waits?.[result.samples][Number(choice !== target)] ?? 0);
    const pay = rules.pay[choice][target] - (choice === target ? (rules.lost?.[result.samples] ?? 0) : 0);
    return this.recorded(result, cost, pay - cost, seconds);
  }

  recorded(result, cost, points, seconds) {
    return { ...result, block: this.planned.block, cost, points, seconds, group: this.log.who.link.group };
  }

  // Once a trial. A button that was rebuilt between a press and its release would lose the click.
  layOut(display) {
    const { rules } = this;
    const button = (action) => taskButton(action, say(action), say(`${action}_keys`), (event) => this.act?.(action, event));
    this.buttons = { left: button("left"), more: button("more"), right: button("right") };
    const { left, more, right } = this.buttons;
    if (rules.picture === "boxes") {
      const names = Array.from({ length: rules.deadline }, (_, place) => say("boxes_box", { n: number(place + 1) }));
      this.board = new Board(names, [], (place, event) => this.act?.("more", event, place));
      this.board.element.classList.add("boxes");
    }
    this.arrange(display, html("div", { class: "controls" }, left, rules.sampleSeconds || this.board ? html("span") : more, right));
  }

  arrange(display, controls) {
    const { rules } = this;
    [this.progressNow, this.hint] = [html("b"), html("p", { class: "soft" })];
    [this.status, this.stage, this.history] = ["status", "stage", "history"].map((name) => html("div", { class: name }));
    this.stage.classList.toggle("tall", Boolean(this.board));
    this.history.classList.toggle("kept", STUDY.keep_shown && rules.picture !== "tokens" && !this.board);
    this.below = html("div", {}, this.history, controls, legend(rules));
    display.replaceChildren(html("div", { class: "card" }, this.status, this.stage, this.below));
  }

  showProgress() {
    const { since, most, ahead = 0 } = this.clock;
    this.progressNow.textContent = this.progress(Math.min((performance.now() - since) / 1000, most) - ahead);
  }

  // What the status bar says of the pay, by phrase.
  prospects({ samples }) {
    const { rules } = this;
    const charged = rules.price.some(Boolean);
    return {
      next_clue: charged && (samples >= rules.deadline && rules.timesOut ? say("none") : points(rules.price[samples])),
      prize: rules.lost && points(rules.pay[0][0] - rules.lost[samples]),
      spent: charged && number(rules.paid[samples]),
    };
  }

  draw(trial, ...stage) {
    const { rules, log } = this;
    const values = {
      clues_left: rules.deadline !== null && number(Math.max(rules.deadline - trial.samples, 0)),
      ...this.prospects(trial),
      score: STUDY.feedback ? number(log.scoreIn(log.session)) : say("hidden"),
    };
    const entries = Object.entries(values).flatMap(([key, value]) => (value ? [html("span", {}, say(key), html("b", {}, value))] : []));
    this.showProgress();
    this.status.replaceChildren(html("span", {}, this.blockName, this.progressNow), ...entries);
    if (this.stage.firstChild !== stage[0]) this.stage.replaceChildren(...stage.filter(Boolean));
  }

  // The box keeps its size, so that the buttons stay put, and the pictures shrink to fit it.
  showHistory(shown) {
    const { clientWidth: width, clientHeight: height } = this.history;
    const aspect = this.rules.picture === "scale" ? 4.4 : 1;
    let size = 29;
    while (size > 2 && Math.floor(width / (aspect * size)) * Math.floor(height / size) < shown.length) size--;
    this.history.style.cssText = `--height: ${size}px; --width: ${aspect * size}px`;
    this.history.replaceChildren(...shown.map((each) => latestPicture([each], this.rules)));
  }

  // `earlier` is how far this trial had got before a reload.
  sampleAndChoose(earlier) {
    const { rules, planned, log, focus } = this;
    const seconds = () => (performance.now() - this.began) / 1000;
    const isPaced = rules.sampleSeconds !== null;
    // A blink tells a repeated stimulus from one that stayed. A paced one ends as its sample is due.
    const blink = rules.picture === "tokens" || this.board ? 0 : Math.min(0.07, (rules.sampleSeconds ?? 1) / 5);
    const shown = planned.stimuli.slice(0, earlier?.samples ?? 0);
    // When each sample reached the screen, and how long after it was due or asked for.
    const { onsets = [], delays = [], looks = this.board && [] } = earlier ?? {};
    const [restarted, absences] = [shown.length > 0, focus.losses];
    let [ranOut, isPainted, timers] = [false, true, []];
    const soFar = () => ({ trial: planned.trial, samples: shown.length, rt: seconds(), onsets, delays, looks });

    return new Promise((resolve) => {
      const atDeadline = () => rules.deadline !== null && shown.length >= rules.deadline;
      const isOpen = (action) => (action === "more" ? !isPaced && !atDeadline() && !ranOut : shown.length >= rules.fewest);
      // A paced sample counts from its onset. One that was asked for is paid for at once.
      const seen = () => shown.length - (isPaced && !isPainted);
      const end = (response) => {
        this.act = null;
        timers.forEach(clearTimeout);
        if (response) shown.length = seen();
        stopListening();
        resolve({ ...soFar(), response, shown, ran_out: ranOut, restarted, lost_focus: focus.losses > absences });
      };
      const sample = (due) => {
        if (shown.length === planned.stimuli.length) {
          if (rules.timesOut) return end(null);
          ranOut = true;
        } else {
          shown.push(planned.stimuli[shown.length]);
          log.underWay = soFar();
          isPainted = false;
          requestAnimationFrame(() => {
            if (!this.act) return;
            isPainted = true;
            onsets.push(rounded(seconds() + (isPaced ? 0 : blink)));
            delays.push(rounded(Math.max(seconds() - due, 0)));
            log.underWay = soFar();
          });
        }
        show();
      };
      const show = () => {
        const latest = this.board?.element ?? latestPicture(shown, rules);
        looks?.forEach((place, step) => this.board.show(place, [latestPicture([shown[step]], rules)], false));
        if (blink && shown.length && !ranOut && !isPaced) latest.style.animation = `appear ${blink}s steps(1)`;
        const mustChoose = ranOut || (atDeadline() && !isPaced);
        this.hint.textContent = mustChoose ? say("must_choose") : "\u00a0";
        this.draw(soFar(), latest, this.hint);
        if (this.history.classList.contains("kept")) this.showHistory(shown);
        for (const [action, button] of Object.entries(this.buttons)) button.disabled = !isOpen(action);
        // Each is due by the trial's own clock, so that delays do not add up.
        const due = (shown.length + 1) * rules.sampleSeconds;
        if (!isPaced || ranOut) return;
        timers = [setTimeout(() => sample(due), 1000 * (due - seconds()))];
        const blinks = blink > 0 && shown.length > 0 && shown.length < planned.stimuli.length;
        if (blinks) timers.push(setTimeout(() => (latest.style.opacity = 0), 1000 * (due - blink - seconds())));
      };
      // The space bar opens the first box that is still shut.
      this.act = (action, event, place = this.board?.buttons.findIndex((_, each) => !looks.includes(each))) => {
        if (!isOpen(action)) return;
        if (action === "more") {
          if (looks?.includes(place)) return;
          looks?.push(place);
          return sample(seconds());
        }
        if (seen() < rules.fewest) return;
        noteAnswer(event);
        end(action);
      };
      const [left, right, more] = ["left", "right", "more"].map((action) => (event) => this.act(action, event));
      const stopListening = listen({ f: left, arrowleft: left, j: right, arrowright: right, " ": more });
      show();
    });
  }

  // The stage keeps its height, so that the page does not jump.
  hideControls() {
    this.stage.style.minHeight = `${this.stage.offsetHeight}px`;
    this.below.style.visibility = "hidden";
  }

  // Its buttons are on the stage, and so never under the finger that has just chosen.
  rate() {
    return new Promise((resolve) => {
      const answer = (level) => (event) => {
        noteAnswer(event);
        stopListening();
        resolve(level);
      };
      const levels = [1, 2, 3, 4];
      const buttons = levels.map((level) => taskButton(`sure-${level}`, say(`sure_${level}`), number(level), answer(level)));
      const stopListening = listen(Object.fromEntries(levels.map((level) => [level, answer(level)])));
      this.hideControls();
      this.stage.replaceChildren(html("h1", {}, say("how_sure")), html("div", { class: "ratings" }, buttons));
    });
  }

  verdict(record) {
    const target = this.targetAfter(record.samples);
    const word = record.response === null ? "too_late" : sideAt(record.response) === target ? "correct" : "wrong";
    return [html("h1", { id: "feedback" }, say(word)), paragraph(`was_${placeOf(target)}`)];
  }

  showFeedback(record) {
    const told = [
      ...this.verdict(record),
      paragraph(record.points < 0 ? "you_lose" : "you_win", { amount: points(Math.abs(record.points)) }),
      record.cost > 0 && html("p", { class: "soft" }, say("after_clues", { amount: points(record.cost) })),
    ];
    this.hideControls();
    this.draw(record, ...(STUDY.feedback || record.block === 0 ? told : [html("p", { id: "feedback" }, say("next_round"))]));
  }
}
