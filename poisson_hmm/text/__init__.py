"""Report text generated from fits and analysis results.

The sentences contain the user's column and series names unescaped, so the caller must escape them.

`changes`, `events`, `level`, `regimes` and `baseline` each describe one part of a fit. `account`
ranks the parts that a fit has, and `answer`, `findings` and `cautions` assemble the sentences. The
sentences that a result object returns about itself are in `poisson_hmm.messages`.
"""
