window.TEXTS = {
  "title": "A study of decisions",
  "consent": [
    "This is a placeholder. Before anyone takes part, the researchers must replace it with the consent form that their ethics board approved.",
    "In this study you make a series of simple decisions. We record your responses and their times, the size of your window, and whether you leave it. You may stop at any time by closing the window."
  ],
  "instructions": [
    "In each round one side, left or right, is the correct one. You have to find out which.",
    "Clues appear one at a time. Each points to a side, but a clue can mislead. The more you see, the surer you can be. When you are ready, choose a side."
  ],
  "debrief": [
    "Thank you for taking part.",
    "We study how people decide that they have seen enough. More clues make a choice more accurate, but they take time or points. We compare when people stop with the best possible strategy."
  ]
};
