$symbols.typ()$

#let accent-colour = rgb("#1d4e7a")
#let grey = luma(95)
#let margin = 24mm
// A taller table breaks across pages.
#let max-float-height = 220mm

#set document(title: [$title$], date: none)
#set page(
  paper: "a4",
  margin: (x: margin, top: 24mm, bottom: 26mm),
  footer: context align(center, text(9pt, grey, counter(page).display())),
)
#set text(font: "Libertinus Serif", size: 11pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.62em, spacing: 0.95em)
#set smartquote(enabled: false)
#set list(indent: 0.6em, spacing: 0.75em)
#set enum(indent: 0.6em, spacing: 0.75em)
#show link: set text(accent-colour)
#show raw: set text(font: "DejaVu Sans Mono")
#show quote.where(block: true): it => block(
  inset: (left: 1em, y: 0.3em), stroke: (left: 1.5pt + accent-colour), it.body,
)
// A checksum or a long name may break anywhere.
#show regex("[[:graph:]]{32,}"): it => it.text.clusters().map(box).join()

#set heading(numbering: (..n) => if n.pos().len() < 3 { numbering("1.1", ..n) + h(0.45em) })
#show heading: set text(accent-colour, hyphenate: false)
#show heading: set par(justify: false)
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading.where(level: 1): set text(14.5pt)
#show heading.where(level: 2): set text(12pt)
// No table floats into a later section.
#show heading.where(level: 1): it => place.flush() + it

// A long derivation may break across pages, and one that is too wide shrinks.
#show math.equation.where(block: true): set block(breakable: true)
#show math.equation.where(block: true): it => layout(area => {
  let factor = area.width / calc.max(measure(it).width, 1pt)
  if factor < 1 { scale(factor * 100%, reflow: true, box(width: area.width / factor, it)) } else { block(width: 100%, breakable: measure(it).height > 60mm, it) }
})

#let report-caption(body) = layout(area => {
  let caption = text(9.5pt, body)
  block(width: 100%, align(if measure(caption).width < area.width { center } else { left }, caption))
})

// Every figure floats, however short: an inline one could overtake a float and break the numbering.
#let report-figure(caption, path, anchor: none, may-float: true) = {
  let picture = layout(area => {
    let size = measure(image(path))
    image(path, width: size.width * calc.min(1, area.width / size.width, 200mm / size.height))
  })
  let container = block(width: 100%, breakable: false, above: 1.3em, below: 1.4em)[
    #metadata(none)#anchor
    #block(width: 100%, below: 0.7em, align(center, picture))
    #report-caption(caption)
  ]
  if may-float { place(auto, float: true, container) } else { container }
}

// Columns of short cells never wrap, and the others share the remaining width. Where even that
// is too wide, the font shrinks. `header-words` holds the longest word of each header.
#let report-table(caption, alignments, header-words, anchor: none, ..cells) = {
  let (size, gap, n) = (9.5pt, 0.5, alignments.len())
  let (header, ..rows) = cells.pos().chunks(n)
  let header = header.map(strong)
  let content = {
    if caption != none { block(width: 100%, sticky: true, below: 0.7em)[#metadata(none)#anchor#report-caption(caption)] }
    set par(justify: false, leading: 0.45em)
    set text(size, number-width: "tabular")
    layout(area => {
      let measure-ems(cell) = measure(cell).width / size + 2 * gap + 0.05
      let body-widths = range(n).map(i => calc.max(0, ..rows.map(row => measure-ems(row.at(i)))))
      let max-widths = range(n).map(i => calc.max(body-widths.at(i), measure-ems(header.at(i))))
      let min-widths = range(n).map(i => calc.max(
        if body-widths.at(i) > 14 { calc.min(13, body-widths.at(i) / 2 + 3) } else { body-widths.at(i) },
        calc.min(max-widths.at(i), measure-ems(strong(header-words.at(i))), 12),
      ))
      let font-size = calc.min(size, area.width / min-widths.sum())
      let slack-fraction = calc.min(1, (area.width / font-size - min-widths.sum()) / (max-widths.sum() - min-widths.sum() + 1e-6))
      set text(font-size)
      align(center, table(
        columns: min-widths.zip(max-widths).map(((low, high)) => (low + slack-fraction * (high - low)) * font-size),
        align: (x, y) => alignments.at(x) + if y == 0 { bottom } else { top },
        inset: (x: gap * font-size, y: 0.42em),
        stroke: (_, y) => if y == 0 { (top: 0.8pt, bottom: 0.4pt) },
        fill: (_, y) => if rows.len() > 8 and y > 0 and calc.even(y) { luma(246) },
        table.header(..header),
        ..rows.flatten().map(table.cell.with(breakable: false)),
        table.hline(stroke: 0.8pt),
      ))
    })
  }
  // Numbered tables stay in order: each floats, or else starts on a page after the earlier floats.
  context {
    let is-long = measure(content, width: page.width - 2 * margin).height > max-float-height
    let container = block(width: 100%, inset: (y: 0.6em), breakable: is-long, content)
    if caption == none { container } else if is-long {
      place.flush() + colbreak(weak: true) + container
    } else { place(auto, float: true, container) }
  }
}

#align(center, {
  set par(justify: false)
  set text(hyphenate: false)
  block(text(21pt, accent-colour, weight: "bold")[$title$])
  block(above: 1.3em, text(12.5pt, grey)[$subtitle$])
  v(2mm)
})

$if(abstract)$
#pad(x: 6mm)[
  #set text(10.2pt)
  #show strong: set text(hyphenate: false)
  #set heading(outlined: false)
  #let report-figure = report-figure.with(may-float: false) // It follows the sentence that it shows.
  #show heading: it => align(center, block(below: 0.8em, text(11pt, it.body)))
$abstract$
]
#v(4mm)
$endif$

#block(stroke: (y: 0.4pt + grey), inset: (x: 6mm, y: 1em), breakable: false, {
  set text(10pt)
  show link: set text(black)
  set outline.entry(fill: repeat(text(grey)[.], gap: 0.35em))
  outline(title: none, depth: 1)
  set text(8.5pt)
  set par(justify: false, leading: 0.45em)
  let entry(anchor, label, title) = link(anchor, grid(
    columns: (5em, 1fr, 1.5em),
    label, title, align(right, context counter(page).at(anchor).first()),
  ))
  let entries = (
$for(exhibits)$
    entry(<$it.anchor$>, [$it.label$], [$it.title$]),
$endfor$
  )
  let halves = entries.chunks(calc.max(1, calc.ceil(entries.len() / 2)))
  grid(columns: (1fr, 1fr), gutter: 2em, ..halves.map(half => grid(row-gutter: 0.5em, ..half)))
})

$body$
