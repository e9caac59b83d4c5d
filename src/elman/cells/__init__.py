"""The built-in cells. Each is an ordinary `@elman.cell`, with no code of its own anywhere else."""

from elman.cells.cfc import cfc
from elman.cells.cfc import timed_cfc as timed_cfc
from elman.cells.deltanet import deltanet
from elman.cells.diagonal import diagonal
from elman.cells.gla import gla
from elman.cells.gru import gru
from elman.cells.indrnn import indrnn
from elman.cells.janet import janet
from elman.cells.lnlstm import lnlstm
from elman.cells.lru import lru
from elman.cells.lstm import lstm
from elman.cells.lstm import projected_lstm as projected_lstm
from elman.cells.mamba import mamba
from elman.cells.mamba2 import mamba2
from elman.cells.mingru import mingru
from elman.cells.minlstm import minlstm
from elman.cells.mlstm import mlstm
from elman.cells.peephole import peephole
from elman.cells.rglru import rglru
from elman.cells.rnn import relu_rnn, rnn
from elman.cells.rwkv7 import rwkv7
from elman.cells.slstm import slstm

# A classic cell's states are vectors, and the first is its output. A mixing layer has projections of its own.
CLASSIC = {
    cell.name: cell
    for cell in (
        rnn,
        relu_rnn,
        lstm,
        gru,
        mingru,
        minlstm,
        lnlstm,
        peephole,
        slstm,
        janet,
        indrnn,
        diagonal,
        cfc,
    )
}
MIXING_LAYERS = {cell.name: cell for cell in (deltanet, gla, mlstm, rwkv7, mamba, mamba2, rglru, lru)}
BUILT_IN = CLASSIC | MIXING_LAYERS
