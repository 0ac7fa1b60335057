"""A figure that redraws quickly, because its axes have fixed positions and are reused."""

import io
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from poisson_hmm.plots.style import apply_plot_style

FIGURE_WIDTH, DPI = 6.9, 144
LABEL_OFFSET = 0.22  # inches from an axis to its label, which clears the ticks
SCREEN_DPI = 110  # display resolution in a notebook; DPI is higher for high-density screens

#: Left, top, width and height of one axes, in inches from the top left corner.
AxesRectangle = tuple[float, float, float, float]


class ReusableFigure(Figure):
    """A Figure that is not registered with pyplot, and so is never shown twice or left open."""

    layout_key: object = None

    def __init__(self) -> None:
        super().__init__(dpi=DPI, facecolor="white")
        self.set_layout_engine("none")
        FigureCanvasAgg(self)

    def reset_axes(
        self, layout_key: object, height: float, rectangles: Sequence[AxesRectangle]
    ) -> list[Axes]:
        """Return empty axes at `rectangles`. They are recreated only if `layout_key` changes."""
        if layout_key != self.layout_key:
            self.clear()
            self.set_size_inches(FIGURE_WIDTH, height)
            self.layout_key = layout_key
            for left, top, axes_width, axes_height in rectangles:
                ax = self.add_axes(
                    (
                        left / FIGURE_WIDTH,
                        1 - (top + axes_height) / height,
                        axes_width / FIGURE_WIDTH,
                        axes_height / height,
                    )
                )
                ax.xaxis.set_label_coords(0.5, -LABEL_OFFSET / axes_height)
        self.suptitle("")
        for ax in self.axes:
            for artist in (*ax.lines, *ax.collections, *ax.patches, *ax.images, ax.get_legend()):
                if artist is not None:
                    artist.remove()
            ax.dataLim.set(Bbox.null())
            ax.ignore_existing_data_limits = True
            ax.set_autoscale_on(True)
            # An explicit `y` disables automatic title placement, which measures every tick.
            ax.set_title("", y=1)
        return self.axes

    @apply_plot_style
    def render_png(self) -> bytes:
        """Return the figure as a PNG, with low compression since it only goes to the browser."""
        self.canvas.draw()
        pixels = self.canvas.buffer_rgba()  # type: ignore[attr-defined]
        buffer = io.BytesIO()
        image = Image.frombuffer("RGBA", self.canvas.get_width_height(), pixels)
        image.convert("RGB").save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.render_png(), {"width": int(SCREEN_DPI * FIGURE_WIDTH)}
