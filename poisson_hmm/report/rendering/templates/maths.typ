// Each formula as an SVG, with its depth below the baseline in ems.
$symbols.typ()$

#set text(size: 10pt, top-edge: "bounds", bottom-edge: "bounds")
#show math.equation: set text(weight: 450)
#show math.equation: it => context {
  if target() != "html" { return it }
  // A tall strut on the baseline leaves only the formula's depth to be measured.
  let depth = if it.block { 0pt } else { measure(box[#box(height: 100pt)#it]).height - 100pt }
  html.elem("span", attrs: (data-depth: repr(depth / 10pt)), box(html.frame(it)))
}

$body$
