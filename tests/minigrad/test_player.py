"""The .html page, driven in a real browser."""

import re
import shutil

import numpy as np
import pytest

import minigrad as mg
from tests.minigrad.pictures import AWKWARD_NAMES, neuron, numbers_in

pytestmark = pytest.mark.heavy

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True},
}
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on the PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture(scope="module", params=SCREENS)
def tab(browser, request):
    page = browser.new_page(offline=True, **SCREENS[request.param])
    yield page
    page.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a drawing. The test fails if the page reports an error or asks for another file."""
    faults, path = [], tmp_path / "graph.html"
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url == path.as_uri() or faults.append(request.url),
    }
    for listener in listeners.items():
        tab.on(*listener)

    def opened(drawing):
        tab.goto(drawing.save(path).as_uri())
        return tab

    yield opened
    for listener in listeners.items():
        tab.remove_listener(*listener)
    assert not faults


def rows(page, selector):
    return page.locator(f"{selector} tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )


def panel(page):
    """The numbers on show, by their symbols."""
    return {symbol: numbers_in(text) for symbol, text, _ in rows(page, ".rows")}


def press(page, key, times=1):
    for _ in range(times):
        page.keyboard.press(key)


def inside(page, inner, outer):
    a, b = (page.locator(each).bounding_box() for each in (inner, outer))
    sides = [("x", "width"), ("y", "height")]
    return all(b[at] <= a[at] and a[at] + a[size] <= b[at] + b[size] for at, size in sides)


def choose(page, text):
    """Click on a node of the picture."""
    press(page, "0")
    page.locator(".node", has_text=text).first.click()


def gru():
    layer, x = mg.nn.GRU(2, 2), mg.randn(1, 4, 2)
    loss = layer(x)[0].sum()
    return mg.draw(loss, opened="gru", tokens="<s> I love food"), loss, layer, x


def visible_in_picture(page):
    return page.evaluate(
        "[...document.querySelectorAll('.node text')]"
        ".filter((t) => getComputedStyle(t).visibility === 'visible').map((t) => t.textContent)"
    )


def test_it_steps_forward_then_backward_with_the_engines_numbers(show):
    loss, w, b, h = neuron()
    d_w, d_b, d_h = (g.item() for g in mg.gradients(loss, [w, b, h]))
    page = show(mg.draw(loss))
    assert "-0.4621" not in visible_in_picture(page)
    for _ in range(3):
        page.click("#next")
    assert page.text_content("#phase") == "Forward pass, step 3 of 7"
    assert panel(page)["h"] == pytest.approx([h.item()], rel=1e-3)
    assert "-0.4621" in visible_in_picture(page)
    assert not any("grad" in text for text in visible_in_picture(page))
    press(page, "ArrowRight", 10)
    assert page.text_content("#phase") == "Backward pass, step 6 of 9"
    assert page.text_content(".node.current text") == "h = tanh(v2)"
    shown = panel(page)
    assert shown["∂L/∂h"] == pytest.approx([d_h], rel=1e-3)
    assert shown["∂h/∂v2 = 1 − h²"] == pytest.approx([1 - h.item() ** 2], rel=1e-3)
    assert shown["∂L/∂v2 = ∂L/∂h × (1 − h²)"] == pytest.approx([d_b], rel=1e-3)
    # The gradient from one use is still to come.
    assert f"grad {d_w:.4g}" not in visible_in_picture(page)
    page.keyboard.press("End")
    assert panel(page) == {"∂L/∂w": [pytest.approx(d_w, 1e-3)], "∂L/∂b": [pytest.approx(d_b, 1e-3)]}
    assert f"grad {d_w:.4g}" in visible_in_picture(page) and page.is_disabled("#next")
    page.keyboard.press("ArrowLeft")
    assert page.text_content("#phase") == "Backward pass, step 9 of 9"
    page.click("#first")
    assert page.is_disabled("#previous")


def test_every_step_of_a_folded_loop_can_be_chosen(show):
    drawing, _, layer, x = gru()
    W, U, b = (each.numpy()[0] for each in layer.parameters())
    h = layer(x)[0].numpy()[:, 0]
    page = show(drawing)
    choose(page, "@ W_z")
    assert page.locator("#others option").count() == 1 + 4
    page.select_option("#others", index=2)
    assert page.text_content("#time") == "t = 2: I"
    assert page.text_content("#title") == "z₂ = σ(x₂ @ W_z + b_z + h₁ @ U_z)"
    z = 1 / (1 + np.exp(-(x.numpy()[:, 1] @ W + b + h @ U)))
    assert panel(page)["z₂"] == pytest.approx(z[0], rel=1e-3)
    choose(page, "@ W_r")
    assert page.text_content("#title").startswith("r₂ = ")  # still at the second token


def test_a_shared_weight_shows_its_contributions_and_their_total_on_one_screen(show):
    drawing, loss, layer, _ = gru()
    expected = mg.gradients(loss, [layer.layers[0].W])[0].numpy()[0].ravel()
    page = show(drawing)
    choose(page, re.compile(r"^\s*W_z"))
    _, times, terms, totals = zip(*rows(page, "#terms"), strict=True)
    terms, totals = (np.array([numbers_in(text) for text in each]) for each in (terms, totals))
    assert times == ("t = 4: food", "t = 3: love", "t = 2: I", "t = 1: <s>")
    np.testing.assert_allclose(totals, terms.cumsum(0), atol=1e-3)
    np.testing.assert_allclose(totals[-1], expected, rtol=1e-3)
    assert inside(page, "#terms", "#panel")


def test_it_fits_the_screen_and_keeps_the_current_node_in_view_and_legible(show):
    page = show(gru()[0])
    for control in ("#first", "#last", "#position", "#in", "#panel"):
        assert inside(page, control, "body")
    faults = page.evaluate(
        """(width) => steps.flatMap((step, i) => {
            go(i);
            const box = (selector) => document.querySelector(selector).getBoundingClientRect();
            const [page, panel] = [document.documentElement, byId("panel")];
            if (page.scrollWidth > width || panel.scrollWidth > panel.clientWidth) return [i];
            if (!step.node) return [];
            const [a, b] = [box(".node.current"), box("#stage")];
            const within = b.left <= a.left && a.right <= b.right
                && b.top <= a.top && a.bottom <= b.bottom;
            return within && box(".node.current text").height >= 9 ? [] : [i];
        })""",
        page.viewport_size["width"],
    )
    assert faults == []


def test_a_step_opens_at_the_top_with_the_gradients_first_on_the_way_back(show):
    page = show(mg.draw(mg.stack([mg.tensor(1.0, True, f"p{i}") for i in range(40)])))
    press(page, " ")
    assert {f"p{i}" for i in range(40)} <= set(panel(page))
    assert inside(page, "#values tr >> nth=0", "#panel")
    page.locator("#values tr").last.scroll_into_view_if_needed()
    assert not inside(page, "#title", "#panel")
    press(page, " ")
    assert inside(page, "#title", "#panel") and inside(page, "#gradients tr >> nth=0", "#panel")
    assert len(rows(page, "#gradients")) == 1 + 40


def test_it_pans_zooms_and_goes_to_a_clicked_node(show):
    page = show(mg.draw(neuron()[0]))
    node = page.locator(".node", has_text="h = tanh")
    start = node.bounding_box()
    page.mouse.move(200, 120)
    page.mouse.down()
    page.mouse.move(250, 150)
    page.mouse.up()
    moved = node.bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    press(page, "+")
    assert node.bounding_box()["width"] == pytest.approx(1.3 * start["width"], rel=0.02)
    page.click("#fit")
    assert node.bounding_box() == pytest.approx(start, abs=1)
    page.dispatch_event("#stage svg", "wheel", {"deltaY": 200, "clientX": 200, "clientY": 200})
    assert node.bounding_box()["width"] < 0.7 * start["width"]
    node.click()
    assert page.text_content("#title") == "h = tanh(v2)"


def test_a_pinch_zooms_the_picture(show):
    page = show(mg.draw(neuron()[0]))
    node, screen = page.locator(".node").first, page.context.new_cdp_session(page)
    width = node.bounding_box()["width"]
    for kind, gap in [("Start", 40), ("Move", 60), ("Move", 80), ("End", 0)]:
        fingers = [{"x": 195 + side * gap, "y": 200, "id": side + 1} for side in (-1, 1) if gap]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    assert node.bounding_box()["width"] == pytest.approx(2 * width, rel=0.05)
    assert page.text_content("#phase") == "Start"


def test_space_always_steps_on_and_either_p_plays(show):
    page = show(mg.draw(neuron()[0]))
    press(page, "ArrowRight", 3)
    page.click("#previous")
    press(page, " ")
    assert page.text_content("#phase") == "Forward pass, step 3 of 7"
    page.evaluate("void (setTimeout = ((wait) => (f, _, ...a) => wait(f, 0, ...a))(setTimeout))")
    press(page, "P")
    page.wait_for_selector("body[data-phase=end]")
    assert page.text_content("#play") == "Play"
    page.reload()
    for key, label in [("p", "Pause"), ("P", "Play")]:
        press(page, key)
        assert page.text_content("#play") == label


def test_formulas_use_the_pictures_names_with_constants_written_in(show):
    W, b = mg.tensor([[0.5, -1.0]], True, "W"), mg.tensor(0.1, True, "b")
    h = (mg.tensor([[1.0, 2.0]], name="x") @ W.T + b).named("h")
    page, seen = show(mg.draw(h - 1)), set()
    while not page.is_disabled("#next"):
        press(page, " ")
        seen |= {page.text_content("#title"), *panel(page)}
    assert {"v1 = x @ Wᵀ", "L = h − 1", "∂L/∂Wᵀ = xᵀ @ (∂L/∂v1)"} <= seen
    assert {text for text in seen if text.isidentifier()} == {"x", "W", "Wᵀ", "v1", "b", "h", "L"}


def test_a_closed_module_is_stepped_through_and_its_weights_are_told_apart(show):
    blocks = [mg.nn.Sequential(mg.nn.Linear(2, 2), mg.tanh) for _ in range(2)]
    net = mg.nn.Sequential(*blocks)
    loss = net(mg.randn(1, 2)).sum()
    page = show(mg.draw(loss, depth=1))
    assert {"2 ops", "W, b"} <= set(visible_in_picture(page))
    choose(page, "layers.1")
    assert page.text_content("#note") == "Inside layers.1: Sequential"
    assert page.text_content("#title") == "v4 = v1 @ layers.1.W + layers.1.b"
    press(page, "End")
    symbols = [f"∂L/∂layers.{i}.{name}" for i in (0, 1) for name in "Wb"]
    expected = [g.numpy().ravel() for g in mg.gradients(loss, net.parameters())]
    assert list(panel(page)) == symbols
    for shown, gradient in zip(panel(page).values(), expected, strict=True):
        assert shown == pytest.approx(gradient, rel=1e-3)


def test_names_are_shown_as_typed(show):
    names = [*AWKWARD_NAMES, "<img src=x onerror=alert(1)>", "<!--", "👩\u200d👧", "語\u3000語"]
    page = show(
        mg.draw(mg.stack([mg.tensor(1.0, True, name) for name in names]).sum(), title="</title>$x")
    )
    assert list(panel(page)) == names and page.title() == "</title>$x"
    assert {line for name in names for line in name.split("\n")} <= set(visible_in_picture(page))
    assert page.locator("img, s").count() == 0
