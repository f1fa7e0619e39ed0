/** A seeded source of choices (splitmix32). */
export function randomOf(seed) {
  let state = Math.imul(seed + 1, 0x85ebca6b) ^ 0x6a09e667
  const fraction = () => {
    state = (state + 0x9e3779b9) | 0
    let mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad)
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97)
    return ((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32
  }
  const between = (low, high) => low + Math.floor(fraction() * (high - low + 1))
  return {
    fraction,
    between,
    chance: (probability) => fraction() < probability,
    pick: (items) => items[between(0, items.length - 1)],
    some: (low, high, make) => Array.from({ length: between(low, high) }, make),
    /** A key of `{ key: weight }`. */
    weighted(weights) {
      let left = fraction() * Object.values(weights).reduce((sum, weight) => sum + weight)
      return Object.keys(weights).find((key) => (left -= weights[key]) < 0)
    },
    bytes: (length) =>
      Buffer.from(new Uint32Array(Math.ceil(length / 4)).map(() => fraction() * 2 ** 32).buffer, 0, length),
  }
}
