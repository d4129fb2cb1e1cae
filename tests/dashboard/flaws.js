// An expression for layout.rs: what is wrong with the looks of the page, as a list of words.
(() => {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const luminance = (colour) => {
    const linear = channels(colour).map((each) => (each / 255 <= 0.04045 ? each / 255 / 12.92 : ((each / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  };
  const backgroundOf = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? backgroundOf(element.parentElement) : colour;
  };
  const flaws = [];
  const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (isDark !== luminance(backgroundOf(document.body)) < 0.1) flaws.push("the page ignores the mode");
  if (document.documentElement.scrollWidth > innerWidth) flaws.push("the page scrolls sideways");
  for (const element of document.querySelectorAll("body *")) {
    if (!element.checkVisibility() || element.matches(".skip, option, wbr")) continue;
    const flaw = (what) => flaws.push(`${what}: ${element.outerHTML.slice(0, 150)}`);
    const { left, right } = element.getBoundingClientRect();
    if (innerWidth < 720 && (left < 0 || right > innerWidth)) flaw("off the screen");
    if (element.matches(".table") && element.scrollWidth > element.clientWidth + 1) flaw("too wide");
    if (element.matches("input, select, textarea") && !element.labels.length) flaw("no label");
    if (element.matches("svg, canvas") && !element.ariaLabel) flaw("no label");
    if (![...element.childNodes].some((node) => node.data?.trim())) continue;
    const [dark, light] = [getComputedStyle(element).color, backgroundOf(element)].map(luminance).sort((a, b) => a - b);
    if ((light + 0.05) / (dark + 0.05) < 4.5) flaw("too faint");
  }
  return flaws;
})()
