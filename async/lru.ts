/** A cache with a bound on its weight. It keeps two generations, and drops the older one whole. */
export class Lru<T> {
  readonly #limit: number
  #young = new Map<string, { value: T; weight: number }>()
  #old = new Map<string, { value: T; weight: number }>()
  #weight = 0

  constructor(limit: number) {
    this.#limit = limit
  }

  get(key: string): T | undefined {
    const young = this.#young.get(key)
    if (young) return young.value
    const old = this.#old.get(key)
    if (old) this.set(key, old.value, old.weight)
    return old?.value
  }

  set(key: string, value: T, weight = 1): void {
    if ((this.#weight += weight) > this.#limit / 2) {
      this.#old = this.#young
      this.#young = new Map()
      this.#weight = weight
    }
    this.#young.set(key, { value, weight })
  }
}
