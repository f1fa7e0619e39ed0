import { normalize } from 'node:path'

// Finds the places where a text names a folder, or something in it. Pure.

export interface Mention {
  readonly folder: string
  readonly index: number
  /** The relative path that follows, or '' for the folder itself. */
  readonly inside: string
  /** Whether it begins the text, an option's value or an entry of a list of paths, where a space splits nothing. */
  readonly isWhole: boolean
}

/** What may come before a path. `/mnt/app`, `$HOME/app` and `"$PWD"/app` do not name `/app`, but `-I/app` does. */
const BEFORE = String.raw`(?<=(?:^|[\s\0=:,;(<>|&[{@!\x60])(?:-[A-Za-z]+)?["'\\]*(?:file://)?)`
const END_OF_WORD = String.raw`\s\0:,;()<>|&\]}"'\\\x60`
const WHOLE = /^(?:--?[\w-]+=|-[A-Za-z]|\/.*:|file:\/\/)?$/s

const literal = (text: string) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')

/** Where one folder lies in another, the inner one is the one that is named. */
export function findMentions(text: string, folders: readonly string[]): Mention[] {
  const present = folders.filter((folder) => text.includes(folder)).sort((a, b) => b.length - a.length)
  if (present.length === 0) return []
  const pattern = new RegExp(`${BEFORE}(${present.map(literal).join('|')})(?=$|[/${END_OF_WORD}])`, 'g')
  const word = new RegExp(`[^${END_OF_WORD}]*`, 'y')
  return [...text.matchAll(pattern)].flatMap(({ 0: folder, index }) => {
    const isWhole = WHOLE.test(text.slice(0, index))
    const after = text.slice(index + folder.length)
    // `/srv/app 2` is another folder.
    if (isWhole && /^ (?!-)/.test(after)) return []
    word.lastIndex = 0
    const inside = normalize(`.${word.exec(after)?.[0]}`).replace(/^\.(\/|$)|\/$/g, '')
    return inside.split('/')[0] === '..' ? [] : [{ folder, index, inside, isWhole }]
  })
}

/** Puts `root` in the place of each mention's folder. */
export function repoint(text: string, mentions: readonly Mention[], root: string): string {
  return mentions.reduceRight(
    (rest, { folder, index }) => rest.slice(0, index) + root + rest.slice(index + folder.length),
    text,
  )
}
