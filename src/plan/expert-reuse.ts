// How many experts the consecutive tokens of one text share. The forecast and the choice of how many drafts to verify
// estimate their reads from this.

/** n tokens use as many experts as n ** EXPONENT would at random. It fits traces of K3, Kimi-Linear and OLMoE. */
const EXPONENT = 0.75;

/** The fraction of a layer's experts that consecutive tokens use between them, if each uses the fraction `routed`. */
export const expertsUsed = (routed: number, tokens: number): number => 1 - (1 - routed) ** (tokens ** EXPONENT);
