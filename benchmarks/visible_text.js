// The text that a reader can see, from Chromium's own layout and computed styles.
// innerText covers `display` and `visibility`; text that is tiny, clipped, off the page or without contrast is blanked first.
() => {
  const parseColor = (value) => {
    const [red, green, blue, alpha = 1] = value.match(/[\d.]+/g).map(Number);
    return [red, green, blue, alpha];
  };
  const blend = (top, bottom, alpha) => [0, 1, 2].map((index) => top[index] * alpha + bottom[index] * (1 - alpha));
  const getLuminance = (color) =>
    [0.2126, 0.7152, 0.0722].reduce((sum, weight, index) => sum + weight * (color[index] / 255) ** 2.2, 0.05);

  const isReadable = (node) => {
    const style = getComputedStyle(node.parentElement);
    const range = document.createRange();
    range.selectNodeContents(node);
    const { right, bottom } = range.getBoundingClientRect();
    if (parseFloat(style.fontSize) < 3 || right <= 0 || bottom <= 0) return false;

    const ancestors = [];
    for (let element = node.parentElement; element; element = element.parentElement) ancestors.unshift(element);
    let [background, hasImage, opacity] = [[255, 255, 255], false, 1];
    for (const element of ancestors) {
      const { backgroundColor, backgroundImage, display, overflow, opacity: ownOpacity } = getComputedStyle(element);
      const color = parseColor(backgroundColor);
      background = blend(color, background, color[3]);
      hasImage = backgroundImage !== "none" || (hasImage && color[3] < 1);
      opacity *= ownOpacity;
      const box = element.getBoundingClientRect();
      if (overflow !== "visible" && display !== "inline" && Math.min(box.width, box.height) < 3) return false;
    }
    const color = parseColor(style.webkitTextFillColor);
    const luminances = [blend(color, background, color[3] * opacity), background].map(getLuminance);
    return opacity > 0.02 && (hasImage || Math.max(...luminances) / Math.min(...luminances) >= 1.1);
  };

  if (!document.body) return "";
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const unreadableNodes = [];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.data.trim() && node.parentElement.checkVisibility() && !isReadable(node)) unreadableNodes.push(node);
  }
  for (const node of unreadableNodes) node.data = "";
  return document.body.innerText;
}
