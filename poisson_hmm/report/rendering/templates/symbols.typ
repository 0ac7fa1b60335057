// Names that pandoc writes, and Typst does not define.
#let sect = sym.inter
#let horizontalrule = line(length: 100%, stroke: 0.4pt)
