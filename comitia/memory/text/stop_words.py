"""Function words, which say nothing of a text's subject. IDF alone discounts other languages' own."""

_WORDS = {
    "english": """
        a about after again all also am an and any are as at be because been before being between both
        but by can could d did do does doing during each for from had has have having he her here hers
        herself him himself his how i if in into is it its itself just ll m me my myself nor of on or our
        ours ourselves re s shall she should so some such t than that the their theirs them themselves
        then there these they this those through to too until ve very was we were what when where which
        while who whom whose why will with would you your yours yourself
    """,
    "portuguese": """
        a à ao aos aquela aquelas aquele aqueles aquilo as às até com como cuja cujo da das de dela delas
        dele deles dessa desse desta deste do dos e é ela elas ele eles em entre era eram essa essas esse
        esses esta está estão estas estava este estes eu foi for foram há isso isto já lhe lhes mas me
        mesmo meu meus minha minhas na nas nem nessa nesse nesta neste no nos nós nossa nossas nosso
        nossos num numa o onde os ou para pela pelas pelo pelos por porque quais qual quando que quem são
        se seja sendo ser será seu seus sido sobre sua suas também te tem têm ter teu tinha tu tua um uma
        umas uns você vocês
    """,
    "polish": """
        a aby albo ale ani aż bo by być był była było były będzie będą ci cię co czego czy czym dla
        dlaczego do gdy gdyż gdzie go i ich im iż ja jak jaka jaki jakich jakie jako je jego jej jemu jest
        jestem jeszcze jeśli jeżeli już ją kiedy kto która które którego której który których którym
        którzy ku lecz lub ma mają mi mnie moja moje mu my mój na nad nam nas nasz nasza nasze nich niego
        niej nim niż o od on ona one oni ono oraz po pod przez przy się sobie są swoje ta tak także tam te
        tego tej ten też to tu twoja twoje twój ty tych tym tę u w wam was we więc wy z za ze że żeby
    """,
}

STOP_WORDS = {language: frozenset(words.split()) for language, words in _WORDS.items()}
