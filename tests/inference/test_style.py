"""What the pictures share."""

import matplotlib.pyplot as plt

from npbayes.inference.style import write_shares


def test_shares_are_written_in_their_cells_and_stand_out_from_the_shade():
    write_shares(ax := plt.subplots()[1], [[0.1, 0.4]], darkest=0.4)
    written = [(text.get_position(), text.get_text(), text.get_color()) for text in ax.texts]
    assert written == [((0, 0), "0.10", "black"), ((1, 0), "0.40", "white")]
