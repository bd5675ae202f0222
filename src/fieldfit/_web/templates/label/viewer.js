// The image, with zoom by wheel, click, keys and pinch.

const viewer = (() => {
  const frame = $("frame");
  const image = $("image");
  const pointers = new Map();
  let [scale, x, y] = [1, 0, 0];
  let whole = null; // the address of the original, until zooming loads it
  let travelled = 0;

  // The scale at which a pixel of the image fills a pixel of the page.
  const original = () =>
    Math.max(image.naturalWidth / frame.clientWidth, image.naturalHeight / frame.clientHeight);
  const most = () => 4 * Math.max(original(), 1);

  function draw() {
    const within = (shift, side) => Math.min(0, Math.max(shift, side * (1 - scale)));
    [x, y] = [within(x, frame.clientWidth), within(y, frame.clientHeight)];
    image.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    image.classList.toggle("blocky", scale > 4 * original());
    frame.classList.toggle("zoomed", scale > 1);
  }

  function zoom(factor, left = frame.clientWidth / 2, top = frame.clientHeight / 2) {
    const grown = Math.max(1, Math.min(scale * factor, most())) / scale;
    [scale, x, y] = [scale * grown, left - (left - x) * grown, top - (top - y) * grown];
    if (scale > 1 && whole) [image.src, whole] = [whole, null];
    draw();
  }

  function pan(right, down) {
    [x, y] = [x + right, y + down];
    draw();
  }

  function place({ clientX, clientY }) {
    const { left, top } = frame.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  frame.onwheel = (event) => {
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.25 : 0.8, ...place(event));
  };
  frame.onpointerdown = (event) => {
    frame.setPointerCapture(event.pointerId);
    travelled = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, place(event));
  };
  frame.onpointermove = (event) => {
    const [was, now] = [pointers.get(event.pointerId), place(event)];
    if (!was) return;
    const other = [...pointers.values()].find((point) => point !== was);
    const apart = (one, two) => Math.hypot(one[0] - two[0], one[1] - two[1]);
    pointers.set(event.pointerId, now);
    travelled += apart(was, now);
    if (other) zoom(apart(now, other) / Math.max(apart(was, other), 1), ...other);
    else pan(now[0] - was[0], now[1] - was[1]);
  };
  frame.onpointercancel = (event) => pointers.delete(event.pointerId);
  frame.onpointerup = (event) => {
    if (pointers.delete(event.pointerId) && travelled < 6) {
      zoom(scale > 1 ? 0 : Math.max(original(), 2), ...place(event));
    }
  };

  return {
    async show(address, originalAddress = null) {
      [scale, x, y, whole] = [1, 0, 0, originalAddress];
      image.src = address;
      await image.decode().catch(() => {});
      draw();
    },
    closer: () => zoom(scale < most() - 0.01 ? 2 : 0),
    fit: () => zoom(0),
    pan,
  };
})();

