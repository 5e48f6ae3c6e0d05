"""The .html page, driven in a real browser."""

import shutil

import pytest

import minigrad as mg
from tests.minigrad.pictures import AWKWARD_NAMES, neuron, numbers_in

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


@pytest.fixture
def show(browser, tmp_path):
    """Opens a drawing. The test fails if the page reports an error or asks for another file."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "graph.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def opened(drawing):
        page.goto(drawing.save(path).as_uri())
        return page

    yield opened
    page.close()
    assert not faults


def panel(page):
    """The numbers on show, by their symbols."""
    symbols, texts = (
        page.locator(f"#panel .{part}").all_text_contents() for part in ("symbol", "text")
    )
    return {symbol: numbers_in(text) for symbol, text in zip(symbols, texts, strict=True)}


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
    for _ in range(9):
        page.keyboard.press("ArrowRight")
    assert page.text_content("#phase") == "Backward pass, step 5 of 7"
    assert page.text_content(".node.current text") == "h = tanh(v2)"
    shown = panel(page)
    assert shown["grad = ∂L/∂h"] == pytest.approx([d_h], rel=1e-3)
    assert shown["∂h/∂v2 = 1 − h²"] == pytest.approx([1 - h.item() ** 2], rel=1e-3)
    assert shown["∂L/∂v2 += grad · ∂h/∂v2"] == pytest.approx([d_b], rel=1e-3)
    assert f"grad {d_w:.4g}" not in visible_in_picture(
        page
    )  # the gradient from one use is still to come
    page.keyboard.press("End")
    assert panel(page) == {"∂L/∂w": [pytest.approx(d_w, 1e-3)], "∂L/∂b": [pytest.approx(d_b, 1e-3)]}
    assert f"grad {d_w:.4g}" in visible_in_picture(page) and page.is_disabled("#next")
    page.keyboard.press("ArrowLeft")
    assert page.text_content("#phase") == "Backward pass, step 7 of 7"
    page.click("#first")
    assert page.is_disabled("#previous")


def test_a_recurrent_weights_gradient_is_the_sum_over_its_steps(show):
    layer = mg.nn.GRU(1, 1)
    loss = layer(mg.randn(1, 3, 1))[0].sum()
    page, terms = show(mg.draw(loss)), []
    while not page.is_disabled("#next"):
        page.keyboard.press("ArrowRight")
        terms += [v for symbol, v in panel(page).items() if symbol.startswith("∂L/∂W +=") and v]
    expected = mg.gradients(loss, [layer.layers[0].W])[0].numpy().ravel()
    assert len(terms) == 3
    assert [sum(each) for each in zip(*terms, strict=True)] == pytest.approx(expected, abs=1e-3)


def test_it_plays_pans_zooms_and_goes_to_a_clicked_node(show):
    page = show(mg.draw(neuron()[0]))
    node = page.locator(".node", has_text="h = tanh")
    start = node.bounding_box()
    page.mouse.move(600, 100)
    page.mouse.down()
    page.mouse.move(650, 130)
    page.mouse.up()
    moved = node.bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    page.keyboard.press("+")
    assert node.bounding_box()["width"] == pytest.approx(1.3 * start["width"], rel=0.02)
    page.click("#fit")
    assert node.bounding_box() == pytest.approx(start, abs=1)
    page.dispatch_event("#stage svg", "wheel", {"deltaY": 200, "clientX": 600, "clientY": 200})
    assert node.bounding_box()["width"] < 0.7 * start["width"]
    node.click()
    assert page.text_content("#name") == "h = tanh(v2)"
    page.clock.install()
    page.click("#play")
    page.clock.run_for(60_000)
    assert (page.text_content("#phase"), page.text_content("#play")) == ("Done", "Play")


def test_a_constant_does_not_take_the_name_of_a_tensor(show):
    w, b = mg.tensor([0.5, -1.0], True, "w"), mg.tensor(0.1, True, "b")
    page = show(mg.draw(w @ mg.tensor([1.0, 2.0]) + b))
    page.click("#next")
    assert panel(page)["b'"] == [1, 2] and "b" not in panel(page)


def test_names_are_shown_as_typed(show):
    names = [*AWKWARD_NAMES, "<img src=x onerror=alert(1)>", "<!--"]
    page = show(
        mg.draw(mg.stack([mg.tensor(1.0, True, name) for name in names]).sum(), title="</title>$x")
    )
    assert list(panel(page)) == names and page.title() == "</title>$x"
    assert {line for name in names for line in name.split("\n")} <= set(visible_in_picture(page))
    assert page.locator("img, s").count() == 0
