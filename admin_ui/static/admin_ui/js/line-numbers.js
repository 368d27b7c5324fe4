// Numbers the lines of a plain textarea, since mistakes are reported by line.
for (const area of document.querySelectorAll(".numbered textarea")) {
  const gutter = area.previousElementSibling;
  const follow = () => (gutter.scrollTop = area.scrollTop);
  const number = () => {
    gutter.textContent = area.value.split("\n").map((_, index) => index + 1).join("\n");
    follow();
  };
  area.addEventListener("input", number);
  area.addEventListener("scroll", follow);
  number();
}
