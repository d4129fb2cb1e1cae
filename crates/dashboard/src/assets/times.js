// Shows times in the reader's zone, and the age of the figures.

// Figures that are older than this are marked.
const OLD_MS = 10_000;

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME_WITH_ZONE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

function localise(root) {
  for (const element of root.querySelectorAll("time")) {
    const date = new Date(element.dateTime);
    if (isNaN(date)) continue;
    element.title = TIME_WITH_ZONE.format(date);
    // An error may be about a time that was typed in UTC.
    if (!element.matches(".relative")) element.textContent = element.closest(".alert") ? element.title : TIME.format(date);
  }
}

// When the figures on the page were read from the master, by this machine's clock.
let readAt = Date.now() - Number(byId("age")?.dataset.age ?? 0);
let mapsReadAt = Infinity;

function showAge() {
  const [age, seconds] = [byId("age"), Math.max(0, Math.floor((Date.now() - Math.min(readAt, mapsReadAt)) / 1000))];
  if (!age) return;
  const [unit, length] = [["d", 86_400], ["h", 3600], ["m", 60]].find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  age.textContent = `Updated ${Math.floor(seconds / length)}${unit} ago`;
  age.classList.toggle("old", seconds * 1000 > OLD_MS);
}
